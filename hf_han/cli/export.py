"""`hf-han export`."""

import logging
from argparse import Namespace

from hf_han.core.model_spec import ModelSpec
from hf_han.deployment.onnx.export import write_export
from hf_han.inference.model_files import read_model_files, resolve_model_path

logger = logging.getLogger(__name__)


def run_command(arguments: Namespace) -> None:
    config, weights, encoder = read_model_files(resolve_model_path(arguments.model))
    write_export(ModelSpec.from_dict(config), weights, encoder.backend, encoder.max_sentence_length, arguments.onnx)
    logger.info("Wrote %s", arguments.onnx)
