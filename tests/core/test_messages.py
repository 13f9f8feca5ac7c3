import logging

import pytest

from hf_han.core.errors import format_option, use_flag_names
from hf_han.core.log_output import package_logger, show_log


@pytest.mark.parametrize(
    ("arguments", "parameter", "flag"),
    [
        (("text_column",), "text_column", "--text-column"),
        (("task", "multi"), "task='multi'", "--task multi"),
        (("from_model",), "from_model", "--from"),
        (("header", False), "header=False", "--no-header"),
        (("public", True), "public=True", "--public"),
    ],
)
def test_option_is_flag_only_inside_command(arguments, parameter, flag):
    with use_flag_names():
        assert format_option(*arguments) == flag
    assert format_option(*arguments) == parameter


def test_log_is_printed_once_and_escaped_only_inside_block(capsys):
    logger = logging.getLogger("hf_han.example")
    with show_log(), show_log():
        logger.info("label %s", "\x1b[31m")
    with show_log(verbose=False):
        logger.info("hidden")
    assert capsys.readouterr().err == "label ␛[31m\n"


def test_configured_logger_is_left_unchanged(caplog, capsys):
    with caplog.at_level(logging.DEBUG, "hf_han"), show_log():
        package_logger.debug("detail")
    assert (caplog.messages, capsys.readouterr().err) == (["detail"], "")
