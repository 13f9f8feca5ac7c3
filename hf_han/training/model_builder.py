"""The configuration of a run's model, and a newly initialised model."""

from dataclasses import fields

import numpy as np
import torch

from hf_han.core.labels import LabelSet
from hf_han.core.ragged import PAD_ID
from hf_han.model.configuration_han import HANConfig
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.training.initialization.linear_features import LinearFeatures
from hf_han.training.initialization.passthrough import Passthrough, init_from_linear_model
from hf_han.training.options import Options, parse_mapping

CONFIG_OPTIONS = [option for option in fields(Options) if option.name in HANConfig.__annotations__]


def build_config(options: Options, label_set: LabelSet, vocab_size: int) -> HANConfig:
    if options.label_names is not None:
        label_set = label_set.rename_classes(parse_mapping("label_names", options.label_names))
    id2label = dict(enumerate(map(str, label_set.classes or ["value"])))
    return HANConfig(
        vocab_size=vocab_size,
        problem_type=label_set.task.problem_type,
        classes=list(label_set.classes) or None,
        renamed=dict(label_set.renamed) or None,
        id2label=id2label,
        label2id={label: index for index, label in id2label.items()},
        **{option.name: getattr(options, option.name) for option in CONFIG_OPTIONS},
    )


@torch.no_grad()
def build_model(
    config: HANConfig, vectors: np.ndarray, features: LinearFeatures | None, passthrough: Passthrough, seed: int
) -> HANForSequenceClassification:
    torch.manual_seed(seed)
    model = HANForSequenceClassification(config)
    model.han.embeddings.weight[:, : vectors.shape[1]] = torch.from_numpy(vectors)
    model.han.embeddings.weight[PAD_ID] = 0
    if features:
        init_from_linear_model(model, features, passthrough)
    return model
