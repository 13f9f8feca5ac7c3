"""`train_model`: the function behind `hf-han train`, `scripts/train.py` and `HANClassifier.fit`."""

import contextlib
import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from hf_han.inference.model_files import METRICS_FILE, TRAINING_INFO_FILE, read_metadata, resolve_model_path
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.model.serialization import disable_progress_bars, save_model
from hf_han.model.tokenization_han import HANTokenizer
from hf_han.model.torch_predictor import TorchPredictor
from hf_han.training.argument_rules import validate_training_args
from hf_han.training.arguments import build_training_arguments, validate_optimization
from hf_han.training.corpus import Sources
from hf_han.training.distributed import log_on_main_process_only, run_on_main_process
from hf_han.training.global_state import freeze_existing_objects, preserve_global_state
from hf_han.training.inputs import read_inputs
from hf_han.training.options import Options
from hf_han.training.preparation import TrainingSetup, prepare_training
from hf_han.training.run_directory import get_teacher_directory, lock_output_directory, open_run, remove_finished_run
from hf_han.training.stages import run_training_stages
from hf_han.training.target_precision import check_target
from hf_han.training.teacher_model.teacher import ExternalTeacher
from hf_han.training.teacher_report import measure_speed_up

__all__ = ["Sources", "TrainingResult", "train_model"]

logger = logging.getLogger(__name__)

_DEFAULT_LOG_PARENT = Path("trainer_output")  # The stock Trainer's default output directory.


@dataclass(frozen=True)
class TrainingResult:
    model: HANForSequenceClassification
    tokenizer: HANTokenizer
    metadata: dict[str, Any]  # By file name, as `read_metadata` returns it.
    is_main_process: bool


@freeze_existing_objects()
def train_model(
    sources: Sources, options: Options, output_dir: Path | None = None, resume: bool | None = None
) -> TrainingResult:
    """Train a model. With `output_dir`, save checkpoints there, and finally the model.

    A run resumes from its own checkpoint unless `resume` is False. If `resume` is True, it is an error that
    `output_dir` has only the checkpoints of other runs.
    """
    with preserve_global_state(), disable_progress_bars(), torch.enable_grad(), contextlib.ExitStack() as stack:
        training_args = validate_training_args(options.training_args, has_output_dir=output_dir is not None)
        if training_args.get("report_to"):
            training_args["output_dir"] = str((output_dir or _DEFAULT_LOG_PARENT) / "logs")
        validated_options = replace(options, training_args=training_args)
        validate_optimization(arguments := build_training_arguments(validated_options))
        stack.enter_context(log_on_main_process_only())

        def prepare_run() -> tuple[TrainingSetup, Path | None]:
            if output_dir:
                stack.enter_context(lock_output_directory(output_dir))
            with contextlib.ExitStack() as caches:
                directory, device = output_dir and get_teacher_directory(output_dir), str(arguments.device)
                load_teacher = partial(ExternalTeacher.load, options, device, directory, caches)
                inputs = read_inputs(sources, validated_options, load_teacher if options.teacher_model else None)
                if output_dir is None:
                    return prepare_training(inputs), None
                return open_run(output_dir, inputs, options, arguments.world_size, resume)

        setup, checkpoint_directory = run_on_main_process(prepare_run, lambda run: (run[0].drop_texts(), run[1]))
        process_prefix = f"{arguments.world_size} × " if arguments.world_size > 1 else ""
        logger.info(f"Training on {arguments.device.type}; threads: {process_prefix}{torch.get_num_threads()}")
        if "output_dir" in training_args:
            logger.info(f"Reporting to {', '.join(arguments.report_to)}; local logs go to {arguments.output_dir}")

        model, metrics = run_training_stages(setup, checkpoint_directory)
        training_info = {
            "recipe": Path(options.recipe).stem,
            "seed": options.seed,
            "training_documents": len(setup.corpus.train),
            "dataset": setup.corpus.hub_id,
        }
        if arguments.process_index == 0:  # Other hosts need not have the saved model.
            training_info |= _describe_vectors(setup)
            if teacher := setup.teacher_scores:
                if teacher.has_own_validation_labels:  # The card must not present agreement as accuracy.
                    metrics["validation_by_teacher"] = metrics.pop("validation")
                predictor = TorchPredictor(model, setup.corpus.tokenizer)
                metrics["teacher"]["speed_up"] = measure_speed_up(teacher, predictor, setup.corpus.train.split)
            if setup.plan.teacher and setup.plan.teacher.name:
                training_info["teacher_model"] = setup.plan.teacher.name
        metadata = {METRICS_FILE: metrics, TRAINING_INFO_FILE: training_info}
        result = TrainingResult(model, setup.corpus.tokenizer, metadata, arguments.process_index == 0)
        check_target(metrics, result, has_checkpoint=output_dir is not None)
        if output_dir and checkpoint_directory and result.is_main_process:
            if backup_directory := save_model(model, result.tokenizer, output_dir, metadata, keep_previous=True):
                logger.info(f"The model that was in {output_dir} is now in {backup_directory}")
            logger.info(f"Saved to {output_dir}")
            remove_finished_run(checkpoint_directory)
        return result


def _describe_vectors(setup: TrainingSetup) -> dict[str, Any]:
    """Return the credit for the word vectors, which a fine-tuned model inherits. A directory's path stays private."""
    revisions: dict[str, str] = {}
    if setup.options.from_model:
        saved = read_metadata(resolve_model_path(setup.options.from_model)).get(TRAINING_INFO_FILE, {})
        if "vectors" in saved:
            revisions = dict(zip(saved["vectors"].split(", "), saved["vectors_revision"].split(", "), strict=False))
    if source := setup.plan.static_source:
        revisions |= {source.name: source.revision} if source.revision else {"a local directory": "unknown"}
    return {"vectors": ", ".join(revisions), "vectors_revision": ", ".join(revisions.values())} if revisions else {}
