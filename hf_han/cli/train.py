"""`hf-han train`."""

import logging
import shlex
from argparse import Namespace
from dataclasses import fields
from pathlib import Path

from hf_han.cli.inputs import get_read_options
from hf_han.cli.publish import publish_saved_model
from hf_han.data import SAMPLE_PATH
from hf_han.deployment import check_publish_target
from hf_han.training.arguments import parse_trainer_flags
from hf_han.training.launch import configure_launch
from hf_han.training.options import Options, resolve_options
from hf_han.training.train import Sources, train_model

logger = logging.getLogger(__name__)

_SAMPLE_OUTPUT_DIRECTORY = "out/sample"


def run_command(arguments: Namespace) -> None:
    configure_launch()
    overrides = {field.name: getattr(arguments, field.name) for field in fields(Options) if field.metadata}
    overrides["training_args"] = parse_trainer_flags(arguments.trainer_flags)
    options = resolve_options(overrides)
    output_directory = Path(arguments.output_dir or _SAMPLE_OUTPUT_DIRECTORY).expanduser()
    repo_id = arguments.hub_model_id or output_directory.resolve().name
    if arguments.push_to_hub:
        check_publish_target(repo_id, public=arguments.public, space=arguments.space)
    uses_sample = arguments.train is None and not options.teacher_model
    if uses_sample:
        if options.vectors == "auto":  # A first run should need no network.
            options = resolve_options(overrides | {"vectors": "svd"})
        logger.info("No --train was given, so this trains on a small bundled sample of model-written reviews.")
    sources = Sources(
        SAMPLE_PATH if uses_sample else arguments.train,
        arguments.validation,
        arguments.test,
        arguments.unlabelled,
        get_read_options(arguments),
    )
    try:
        result = train_model(sources, options, output_directory, arguments.resume)
    except KeyboardInterrupt:
        logger.info(
            "Interrupted. Repeat the command to resume from the last checkpoint, or add --no-resume to restart."
        )
        raise
    if not result.is_main_process:
        return
    model_flag = f"--model {shlex.quote(str(output_directory))}"
    if arguments.push_to_hub:
        try:
            publish_saved_model(output_directory, repo_id, arguments)
        except (ValueError, OSError) as error:
            retry_command = f"hf-han publish {model_flag} {shlex.quote(repo_id)}"
            raise OSError(f"{error}\nThe model is saved on disk. To retry: {retry_command}") from error
    logger.info('Try it:  hf-han explain %s "Your own text."', model_flag)
    if uses_sample:
        logger.info("On real data:  accelerate launch scripts/train.py --train stanfordnlp/imdb --output-dir out/imdb")
