"""The optimizers. The default one's step time depends on the batch's distinct words, not on the vocabulary size."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import Trainer, TrainingArguments

from hf_han.training.argument_constraints import ADAMW_NAMES


class RowwiseAdamW(torch.optim.AdamW):
    """AdamW, with the first group holding only the embedding table.

    A row is updated only if its word is in the batch: by its gradient, divided by the sum of its own running RMS and
    the batch's mean RMS. Adam would update a rare word as much for a small gradient as for a large one, and so
    overfit. The gradient may be sparse or dense.
    """

    def __init__(self, groups: list[dict[str, Any]], row_rates: Tensor | None = None, **defaults: Any) -> None:
        defaults["fused"] = True
        super().__init__(groups, **defaults)
        self._row_rates = row_rates  # A learning rate multiplier for each row of the table.
        self._step_supports_amp_scaling = False  # The table's update needs gradients that are already unscaled.

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        (table,) = group["params"]
        gradient, table.grad = table.grad, None
        super().step()
        if gradient is None:
            return
        state, beta2 = self.state[table], group["betas"][1]
        if not state:
            state.update(step=table.new_zeros(len(table)), square=table.new_zeros(len(table)))
        row_indices: Tensor | slice = slice(None)
        if gradient.is_sparse:
            gradient = gradient.coalesce()
            row_indices, gradient = gradient.indices()[0], gradient.values()
        mean_squares = torch.linalg.vector_norm(gradient, dim=1).square_() / table.shape[1]
        has_gradient = (mean_squares > 0).to(table.dtype)
        state["step"][row_indices] = steps = state["step"][row_indices] + has_gradient
        state["square"][row_indices] = mean_squares = state["square"][row_indices].lerp(
            mean_squares, has_gradient * (1 - beta2)
        )
        rms = (mean_squares / (1 - beta2 ** steps.clamp(min=1))).sqrt_() * has_gradient
        step_sizes = -group["lr"] / (rms + rms.sum() / has_gradient.sum().clamp(min=1) + group["eps"])
        if self._row_rates is not None:
            step_sizes *= self._row_rates[row_indices]
        if isinstance(row_indices, slice):
            table.addcmul_(gradient, step_sizes[:, None])
        else:
            table.index_add_(0, row_indices, gradient.mul_(step_sizes[:, None]))


def build_optimizer(
    arguments: TrainingArguments,
    table: Tensor,
    other_parameters: Sequence[Tensor],
    embedding_rate: float,
    row_rates: Tensor | None = None,
) -> torch.optim.Optimizer:
    """Return the optimizer of `arguments`. The embedding `table` has its own learning rate, and no weight decay."""
    groups: list[dict[str, Any]] = [
        {"params": [table], "lr": arguments.learning_rate * embedding_rate, "weight_decay": 0},
        {"params": other_parameters},
    ]
    optimizer_class, settings = Trainer.get_optimizer_cls_and_kwargs(arguments)
    settings = {"weight_decay": arguments.weight_decay} | settings
    if arguments.optim in ADAMW_NAMES:
        return RowwiseAdamW(groups, row_rates, **settings)
    if arguments.optim == "sgd":
        settings = {"momentum": 0.9, "fused": True} | settings
    return optimizer_class(groups, **settings)


def clip_gradients(parameters: Iterable[Tensor], max_norm: float) -> Tensor:
    """`clip_grad_norm_`, for sparse gradients too."""
    gradients = []
    for parameter in parameters:
        if parameter.grad is not None and parameter.grad.is_sparse:
            parameter.grad = parameter.grad.coalesce()
            gradients.append(parameter.grad.values())
        elif parameter.grad is not None:
            gradients.append(parameter.grad)
    norm = torch.nn.utils.get_total_norm(gradients)
    torch._foreach_mul_(gradients, (max_norm / (norm + 1e-6)).clamp(max=1.0))
    return norm
