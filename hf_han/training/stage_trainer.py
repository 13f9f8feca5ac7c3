"""One stage of a run: training with validation, best-epoch selection and checkpoints."""

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import Trainer

from hf_han.core.atomic_write import translate_write_errors, write_atomically
from hf_han.core.errors import format_option
from hf_han.evaluation.losses import is_significantly_worse
from hf_han.evaluation.metrics import compute_metrics, format_metrics
from hf_han.inference.prediction import Prediction
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.training.argument_constraints import ADAMW_NAMES
from hf_han.training.checkpointing import CheckpointCallback
from hf_han.training.distributed import gather_logits, run_on_main_process
from hf_han.training.options import Options
from hf_han.training.preparation import TrainingSetup
from hf_han.training.progress import show_progress_bar
from hf_han.training.sampler import TrainingData
from hf_han.training.trainer import HANTrainer

logger = logging.getLogger(__name__)

_BEST_STATE_FILE = "best.safetensors"
_FINAL_CHECKPOINT = "done"


class StageTrainer(HANTrainer):
    """Checkpoints go to a subdirectory of `checkpoint_directory`, named after the stage. Without one, none is saved."""

    def __init__(
        self,
        stage_name: str,
        model: HANForSequenceClassification,
        setup: TrainingSetup,
        options: Options,
        data: TrainingData,
        checkpoint_directory: Path | None,
    ) -> None:
        self._stage_name, self._setup = stage_name, setup
        directory_name = stage_name.lower().replace(" ", "-")
        self._stage_directory = checkpoint_directory and checkpoint_directory / directory_name
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="hf-han-")
        log_directory = Path(options.training_args.get("output_dir", self._temporary_directory.name)) / directory_name
        if not setup.corpus.validation:
            options = replace(options, training_args={**options.training_args, "eval_strategy": "no"})
        frozen_column_count = setup.embeddings.freezable_column_count if options.freeze_vectors else 0
        super().__init__(model, options, data, log_directory, frozen_column_count, setup.corpus.is_shared)
        self._best_state: dict[str, Tensor] = {}  # The weights, with their "epoch" and validation "losses".

    def run_stage(self) -> None:
        """Train, from the latest checkpoint if there is one, and load the best weights into the model."""
        with self._temporary_directory, contextlib.ExitStack() as stack:
            checkpoint = self._fetch_checkpoint()
            if checkpoint and (checkpoint / _BEST_STATE_FILE).exists():
                tensors = load_file(checkpoint / _BEST_STATE_FILE)
                self._best_state = {name: tensor.clone() for name, tensor in tensors.items()}
            if checkpoint is None or checkpoint.name != _FINAL_CHECKPOINT:
                self.add_callback(stack.enter_context(show_progress_bar(self._stage_name, self.args.disable_tqdm)))
                if self._stage_directory:
                    self.add_callback(callback := CheckpointCallback())
                    stack.enter_context(callback.defer_signals())
                self.train(resume_from_checkpoint=checkpoint and str(checkpoint))
                self._finish_stage()
        weights = {name: tensor for name, tensor in self._best_state.items() if name not in ("epoch", "losses")}
        self.model.load_state_dict(weights)
        self.model.han.embeddings.sparse = False
        self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)  # Removes the autocast wrapper.

    def _finish_stage(self) -> None:
        if not self._best_state or self.args.eval_strategy == "no":
            self._check_finite(all(parameter.isfinite().all() for parameter in self.model.parameters()))
            self._record_best_state(np.zeros(0))
        elif (epoch := self._best_state["epoch"].item()) < self.state.epoch:
            logger.info(f"{self._stage_name}: keeping epoch {epoch:.3g}, which had the best validation loss")
        with self._replace_checkpoint(_FINAL_CHECKPOINT) as directory:
            if directory:
                save_file(self._best_state, directory / _BEST_STATE_FILE)

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        validation = self._setup.corpus.validation
        assert validation
        logits = gather_logits(self.model, validation.documents)
        self._check_finite(bool(np.isfinite(logits).all()))
        calibration = self._setup.fit_calibration(logits)
        scores, losses = self.objective.compute_scores(calibration.scale_logits(logits)), calibration.losses
        metrics = compute_metrics(Prediction(self.model.config.spec, scores), validation.split)
        loss = losses.sum() / max(len(losses), 1)
        epoch = f"epoch {self.state.epoch or 0:.3g}/{self.state.num_train_epochs}"
        logger.info(f"{self._stage_name}, {epoch}: validation loss {loss:.4f}, {format_metrics(metrics)}")
        if not self._best_state or not is_significantly_worse(losses, self._best_state["losses"].numpy()):
            self._record_best_state(losses)
        scalars = {f"eval_{name}": value for name, value in metrics.items() if isinstance(value, float)}
        self.log(scalars | {"eval_loss": float(loss)})
        self.callback_handler.on_evaluate(self.args, self.state, self.control, scalars)
        return scalars

    def _check_finite(self, is_finite: bool) -> None:
        if not is_finite:
            raise ValueError(f"Training diverged to non-finite values. Lower {format_option('learning_rate')}.")

    def log(self, logs: dict[str, float], *arguments: Any) -> None:
        """Also log the training loss, if the user set a logging argument."""
        if "loss" in logs and any(name.startswith("logging_") for name in self.options.training_args):
            logger.info(f"{self._stage_name}, step {self.state.global_step}: training loss {logs['loss']:.4f}")
        super().log(logs, *arguments)

    def create_optimizer(self, *arguments: Any) -> torch.optim.Optimizer:
        if self._setup.plan.format_version == 1 and self.args.optim not in (*ADAMW_NAMES, "sgd"):
            return Trainer.create_optimizer(self, *arguments)  # The saved state has the stock parameter groups.
        return super().create_optimizer(*arguments)

    def _init_training_state(self, max_steps: int, *arguments: Any) -> tuple[int, int]:
        position = super()._init_training_state(max_steps, *arguments)
        self.state.compute_steps(self.args, max_steps)  # A checkpoint's save and logging intervals would override ours.
        return position

    def _record_best_state(self, losses: np.ndarray) -> None:
        self._best_state = {name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()}
        self._best_state |= {
            "epoch": torch.tensor(self.state.epoch or 0.0, dtype=torch.float64),
            "losses": torch.tensor(losses),
        }

    @contextlib.contextmanager
    def _replace_checkpoint(self, name: str) -> Iterator[Path | None]:
        """Yield a directory that atomically becomes the stage's only checkpoint, or None if this rank saves none."""
        if not (self._stage_directory and self.is_world_process_zero()):
            yield None
            return
        with translate_write_errors(self._stage_directory):
            with write_atomically(self._stage_directory) as temporary_directory:
                (temporary_directory / name).mkdir()
                yield temporary_directory / name
                if (self._stage_directory / name).exists():
                    shutil.rmtree(temporary_directory / name)
            for path in self._stage_directory.iterdir():
                if path.name != name:
                    shutil.rmtree(path)

    def _save_checkpoint(self, *_: Any, **__: Any) -> None:
        """Save what the Trainer resumes from. It needs no RNG state, because each step seeds its own."""
        with self._replace_checkpoint(f"step-{self.state.global_step:09}") as directory:
            if directory:
                self.model.save_pretrained(directory)
                self._save_optimizer_and_scheduler(directory)
                self._save_scaler(directory)
                self.state.save_to_json(directory / "trainer_state.json")
                if self._best_state:
                    save_file(self._best_state, directory / _BEST_STATE_FILE)

    def _fetch_checkpoint(self) -> Path | None:
        """Return the latest checkpoint. With several ranks it is a copy, since hosts need not share a file system."""
        if (directory := self._stage_directory) is None:
            return None
        latest = run_on_main_process(
            lambda: max([*directory.glob(_FINAL_CHECKPOINT)] or directory.glob("step-*"), default=None)
        )
        if latest is None or self.args.world_size == 1:
            return latest
        local_copy = Path(self._temporary_directory.name) / latest.name
        local_copy.mkdir()
        contents = run_on_main_process(lambda: {path.name: path.read_bytes() for path in latest.iterdir()})
        for name, content in contents.items():
            (local_copy / name).write_bytes(content)
        return local_copy
