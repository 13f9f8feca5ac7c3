"""The Trainer for ragged batches.

options = Options(epochs=1, batch_size=64, max_words=8192, distillation_steps=0, adversarial=0)
data = TrainingData(Objective(LabelSet(Task.SINGLE, (0, 1))), TokenizedDataset.from_texts(tokenizer, texts), targets)
HANTrainer(model, options, data, output_directory).train()
"""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import PrinterCallback, ProgressCallback, Trainer

from hf_han.core.task import Task
from hf_han.evaluation.losses import compute_losses
from hf_han.model.backends.reference import to_device
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.training.argument_constraints import ADAMW_NAMES
from hf_han.training.arguments import build_training_arguments
from hf_han.training.initialization.passthrough import build_gradient_masks
from hf_han.training.optimizer import build_optimizer, clip_gradients
from hf_han.training.options import Options
from hf_han.training.sampler import Batch, BatchSampler, TrainingData


@dataclass
class _EmbeddingHook:
    """A forward hook that reads and modifies the embeddings of a batch's distinct words."""

    gradient_mask: Tensor | None = None  # 1 for each trainable column.
    row_mask: Tensor | None = None  # True for each trainable token.
    linear_features: Tensor | None = None  # Replaces the last columns.
    perturbation: Tensor | None = None
    last_output: Tensor | None = None

    def __call__(self, _: nn.Module, inputs: tuple[Tensor], embeddings: Tensor) -> Tensor:
        gradient_mask = self.gradient_mask
        if self.row_mask is not None:
            gradient_mask = self.row_mask[inputs[0], None] * (1 if gradient_mask is None else gradient_mask)
        if gradient_mask is not None:
            embeddings.register_hook(lambda gradient: gradient * gradient_mask)
            embeddings = embeddings.clone()
        with torch.no_grad():  # Gradients pass through both changes unmodified.
            if self.linear_features is not None:
                embeddings[:, -self.linear_features.shape[1] :] = self.linear_features[inputs[0]]
            if self.perturbation is not None:
                embeddings += self.perturbation
        self.last_output = embeddings
        return embeddings


class HANTrainer(Trainer):
    """Runs the training steps of one stage. `StageTrainer` adds validation and checkpoints."""

    def __init__(
        self,
        model: HANForSequenceClassification,
        options: Options,
        data: TrainingData,
        output_directory: Path | str,
        frozen_column_count: int = 0,
        trainable_tokens: np.ndarray | None = None,
    ) -> None:
        arguments = build_training_arguments(
            options,
            output_dir=str(output_directory),
            label_smoothing_factor=0.0,  # Applied here. The Trainer would warn that it skips multi-label tasks.
            num_train_epochs=options.epochs,
            per_device_train_batch_size=options.batch_size,
        )
        self.options, self.objective = options, data.objective
        self.sampler = BatchSampler(data, options, arguments.world_size)
        super().__init__(model, arguments, train_dataset=range(len(self.sampler)), eval_dataset=())
        for callback in PrinterCallback, ProgressCallback:
            self.remove_callback(callback)

        table = model.han.embeddings
        # NCCL and the other optimizers need dense gradients.
        table.sparse = table.weight.is_cpu and arguments.optim in ADAMW_NAMES
        self._out_of_fold_weights = [to_device(weights, table.weight) for weights in data.out_of_fold_weights]
        self._frozen_column_count, self._hook = frozen_column_count, _EmbeddingHook()
        if trainable_tokens is not None:
            self._hook.row_mask = to_device(trainable_tokens, table.weight)

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        self.control.should_evaluate = False
        return {}

    def get_train_dataloader(self) -> DataLoader:
        """Return a loader of step indices. `training_step` builds the batch, so skipping to a checkpoint is free."""
        return DataLoader(self.train_dataset, collate_fn=lambda steps: {"step": steps[0]})

    def create_optimizer(self, *_: Any) -> torch.optim.Optimizer:
        table = self.model.han.embeddings.weight
        other_parameters = [parameter for parameter in self.model.parameters() if parameter is not table]
        word_rates = self.sampler.data.word_rates
        row_rates = None if word_rates is None else to_device(word_rates, table)
        self.optimizer = build_optimizer(self.args, table, other_parameters, self.options.embedding_rate, row_rates)
        return self.optimizer

    @functools.cached_property
    def _column_masks(self) -> list[Tensor | None]:
        """The trainable embedding columns, without and with the linear features. None means all."""
        masks = torch.ones_like(self.model.han.embeddings.weight[:2]).detach()
        masks[:, : self._frozen_column_count] = 0
        if self._out_of_fold_weights:
            masks[0, -self._out_of_fold_weights[0].shape[1] :] = 0
        return [None if mask.all() else mask for mask in masks]

    @functools.cached_property
    def _gradient_masks(self) -> dict[Tensor, Tensor]:
        return build_gradient_masks(self.model)  # Lazily, since a checkpoint's weights are loaded after `__init__`.

    def training_step(self, model: nn.Module, inputs: dict[str, int], _: Any = None) -> Tensor:
        loss = self._accumulate_gradients(model, inputs["step"])
        for weight, mask in self._gradient_masks.items():
            if weight.grad is not None:
                weight.grad *= mask
        return loss

    def _accumulate_gradients(self, model: nn.Module, step: int) -> Tensor:
        epoch = self.state.global_step // -(-len(self.sampler) // self.args.gradient_accumulation_steps)
        batch = self.sampler.build_batch(epoch, step, self.args.process_index)
        # Seeding all device types records a stack trace, which takes 2% of a step on a CPU.
        (torch.default_generator if self.args.device.type == "cpu" else torch).manual_seed(batch.seed)
        if self.model.training == batch.is_distillation:
            model.train(not batch.is_distillation)
        with self._register_hook(batch) as hook:
            if batch.is_distillation or not self.options.adversarial:
                return self._backpropagate_loss(model, batch, 1.0)[0]
            # Adversarial training (Miyato et al., 2017): a second pass perturbs the embeddings along their gradient.
            with self.accelerator.no_sync(model):
                loss, gradient = self._backpropagate_loss(model, batch, 0.5, return_gradient=True)
            hook.perturbation = gradient * (self.options.adversarial / (gradient.norm() + 1e-12))
            self._backpropagate_loss(model, batch, 0.5)
            return loss

    @contextlib.contextmanager
    def _register_hook(self, batch: Batch) -> Iterator[_EmbeddingHook]:
        self._hook.linear_features = None if batch.fold is None else self._out_of_fold_weights[batch.fold]
        self._hook.perturbation = None
        # Frozen passthrough units read only the linear features, so unlabelled rows must be able to update those.
        trains_features = batch.fold is None and not batch.is_distillation and bool(self._gradient_masks)
        self._hook.gradient_mask = self._column_masks[trains_features]
        with self.model.han.embeddings.register_forward_hook(self._hook):
            yield self._hook

    def _backpropagate_loss(
        self, model: nn.Module, batch: Batch, loss_weight: float, return_gradient: bool = False
    ) -> tuple[Tensor, Any]:
        """Return the loss and, if `return_gradient`, the gradient of the batch's embeddings."""
        logits, task = model(ragged=batch.documents).logits.float(), self.objective.task
        targets = to_device(batch.targets, logits)
        if smoothing := self.options.training_args.get("label_smoothing_factor"):
            targets = targets * (1 - smoothing) + smoothing / (2 if task is Task.MULTI else targets.shape[1])
        losses, gradients = compute_losses(task, logits, targets), [None]
        loss = (losses if batch.weights is None else losses * to_device(batch.weights, logits)).mean()
        if return_gradient and self._hook.last_output is not None:
            self._hook.last_output.register_hook(gradients.append)
        self.accelerator.backward(loss * (loss_weight / self.current_gradient_accumulation_steps))
        return loss.detach() / self.current_gradient_accumulation_steps, gradients[-1]

    def _clip_grad_norm(self, model: nn.Module) -> Tensor:
        self.accelerator.unscale_gradients()
        return clip_gradients(model.parameters(), self.args.max_grad_norm)

    def _get_grad_norm(self, model: nn.Module, grad_norm: Tensor | None = None) -> Tensor | None:
        return grad_norm

    def floating_point_ops(self, inputs: Any) -> int:
        return 0
