"""Initialise the classifier rows of classes that an update adds, by logistic regression on the document vectors.

A trained row's norm is far beyond what a short run reaches from a random one. Without this step, the run could only
learn a new class by lowering the logits of the saved ones.
"""

import numpy as np
import torch
from torch import Tensor

from hf_han.evaluation.losses import compute_losses
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.sampler import TrainingData

_MAX_ROWS, _MAX_WORDS = 4_000, 500_000  # Of each kind of document.
_PSEUDO_DOCUMENT_WEIGHT = 10.0  # In total, relative to the real rows.
_MAX_ITERATIONS = 100


def init_new_classes(model: HANForSequenceClassification, new_indices: list[int], data: TrainingData) -> None:
    """Fit the rows `new_indices` of the classifier to the real rows and the pseudo-documents of `data`."""
    assert data.pseudo_documents
    head, rng = model.eval().classifier, np.random.default_rng(0)

    def sample_rows(documents: TokenizedDataset, targets: np.ndarray) -> tuple[Tensor, Tensor]:
        row_indices = documents.sample_rows(_MAX_WORDS, _MAX_ROWS, rng)
        encode = torch.no_grad()(lambda batch: model.han.encode(batch)[1].pooled.numpy())
        return torch.tensor(documents.map_batches(encode, row_indices)), torch.tensor(targets[row_indices])

    real = sample_rows(data.labelled, data.objective.encode_targets(data.targets))
    pseudo = sample_rows(data.pseudo_documents, data.pseudo_targets)
    saved_weight, saved_bias, indices = head.weight.detach(), head.bias.detach(), torch.tensor(new_indices)
    # The weights have a Gaussian prior with the scale of the saved ones.
    prior_std = saved_weight.square().mean(1).sqrt().quantile(0.75)
    weight, bias = (torch.zeros_like(values[indices], requires_grad=True) for values in (saved_weight, saved_bias))
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=_MAX_ITERATIONS, line_search_fn="strong_wolfe")

    def compute_mean_loss(vectors: Tensor, targets: Tensor) -> Tensor:
        logits = (vectors @ saved_weight.T + saved_bias).index_copy(1, indices, vectors @ (prior_std * weight).T + bias)
        return compute_losses(data.objective.task, logits, targets).mean()

    def backpropagate_loss() -> Tensor:
        optimizer.zero_grad()
        loss = compute_mean_loss(*real) + _PSEUDO_DOCUMENT_WEIGHT * compute_mean_loss(*pseudo)
        loss = loss + weight.square().sum() / (2 * len(real[0]))
        loss.backward()
        return loss

    optimizer.step(backpropagate_loss)
    with torch.no_grad():
        head.weight[indices], head.bias[indices] = prior_std * weight, bias
