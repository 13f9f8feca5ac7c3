"""The option `from_model`: reuse a pretrained model's sizes, classes and weights."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from hf_han.core.errors import DataError, format_option
from hf_han.core.escaping import format_list
from hf_han.core.labels import LabelSet
from hf_han.core.ragged import UNK_ID, segment_sum
from hf_han.core.task import Task
from hf_han.data import RawCorpus
from hf_han.model.configuration_han import HANConfig
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.model.tokenization_han import HANTokenizer
from hf_han.tokenization.rules import CONTINUATION_PREFIX
from hf_han.training.corpus import Sources, read_sources
from hf_han.training.initialization.embeddings import InitialEmbeddings
from hf_han.training.model_builder import CONFIG_OPTIONS
from hf_han.training.objective import Objective, count_class_rows
from hf_han.training.options import Options, parse_mapping
from hf_han.training.pretrained import Pretrained

logger = logging.getLogger(__name__)

_MAX_CHANCE_OVERLAP = 0.1
_ARCHITECTURE_OPTIONS = [
    option.name for option in CONFIG_OPTIONS if option.metadata["group"] == "network" and option.name != "backend"
]


def inherit_architecture(options: Options, pretrained_config: HANConfig) -> Options:
    """Return `options` with the pretrained model's sizes and pooling, which they must not contradict."""
    from_option = format_option("from_model")
    if options.vectors not in ("auto", "svd"):
        raise ValueError(f"{format_option('vectors')} cannot be used with {from_option}: the saved model has its own.")
    for name in filter(vars(options).get, ("word2vec_size", "teacher_model")):
        raise ValueError(f"{format_option(name)} cannot be used with {from_option}: it needs a new network.")
    architecture = {name: getattr(pretrained_config, name) for name in _ARCHITECTURE_OPTIONS}
    for name, value in architecture.items():
        if getattr(options, name) not in (getattr(Options, name), value):
            raise ValueError(f"{format_option(name)} cannot change with {from_option}: the saved model has {value}.")
    return replace(options, **architecture)


def _get_saved_labels(model: HANForSequenceClassification, options: Options) -> LabelSet:
    new_names = {} if options.label_names is None else parse_mapping("label_names", options.label_names)
    return model.config.spec.label_set.add_names(new_names)


def read_sources_for_pretrained(sources: Sources, options: Options, model: HANForSequenceClassification) -> RawCorpus:
    """Read the data so that the saved classes keep their indices, unless it is a new task."""
    saved_labels = _get_saved_labels(model, options)
    is_same_task = options.task in (None, saved_labels.task)
    if options.from_mode == "extend" and not is_same_task:
        raise ValueError(
            f"{format_option('from_mode', 'extend')} needs the saved model's task, {saved_labels.task}, but "
            f"{format_option('task')} is {options.task}."
        )
    if is_same_task and saved_labels.task is Task.REGRESSION:
        return read_sources(sources, replace(options, task=Task.REGRESSION))
    if not is_same_task or options.from_mode == "replace":
        return read_sources(sources, options)
    corpus = read_sources(sources, options, saved_labels)
    targets, class_count = corpus.train.targets, len(saved_labels.classes)
    saved_count = np.count_nonzero(count_class_rows(saved_labels.task, targets, class_count)[:class_count])
    new_classes = corpus.label_set.classes[class_count:]
    # Two label schemes may share a few names by chance.
    is_other_scheme = len(new_classes) >= class_count and saved_count <= _MAX_CHANCE_OVERLAP * class_count
    if (saved_count and not is_other_scheme) or not new_classes:
        return corpus
    is_positional = saved_labels.match_by_position(new_classes) is not None
    if is_positional and len(new_classes) == class_count:
        return read_sources(sources, options)
    if options.from_mode or (len(new_classes) == 1 and not is_positional):
        return corpus
    if len(new_classes) >= class_count:  # Enough labels to be a whole label scheme.
        return read_sources(sources, options)
    raise DataError(
        f"None of the labels ({format_list(new_classes)}) is one of the saved model's {class_count} classes. Pass "
        f"{format_option('from_mode', 'extend')} to add them to those, {format_option('from_mode', 'replace')} to "
        f"train a classifier for only these labels, or {format_option('label_names')} to map them to saved classes."
    )


def align_pretrained(model: HANForSequenceClassification, label_set: LabelSet, options: Options) -> Pretrained:
    """Match the classes of `label_set` to the saved ones: by name, or by position if they are exactly 0, 1, ..."""
    saved_labels = _get_saved_labels(model, options)
    if saved_labels.task is label_set.task is Task.REGRESSION:
        return Pretrained(model, label_set, [0], [0])
    is_same_shape = saved_labels.task is label_set.task and len(saved_labels.classes) == len(label_set.classes)
    if is_same_shape and (by_position := saved_labels.match_by_position(label_set.classes)):
        matches = format_list(f"{index} = {label}" for index, label in enumerate(saved_labels.classes))
        logger.info(f"  labels matched to the saved model's by position: {matches}")
        saved_labels = by_position
    matched = [saved_labels.find_index(label) for label in label_set.classes]
    indices = {index: saved_index for index, saved_index in enumerate(matched) if saved_index is not None}
    dropped = [label for index, label in enumerate(saved_labels.classes) if index not in indices.values()]
    if dropped and options.from_mode is None and options.task in (None, saved_labels.task):
        overlap = "few of the labels are" if indices else "none of the labels is"
        logger.warning(
            f"  {overlap} the saved model's, so its classifier is reinitialised and will not predict "
            f"{format_list(dropped)}. To keep those, pass {format_option('from_mode', 'extend')}"
        )
    return Pretrained(model, label_set, list(indices), list(indices.values()))


def extend_embeddings(
    initial: InitialEmbeddings,
    pretrained: Pretrained,
    saved_tokenizer: HANTokenizer | None,
    tokens: Sequence[str],
) -> InitialEmbeddings:
    """Return the saved embeddings, and for each new token the mean of the pieces that the saved model read it as."""
    assert saved_tokenizer
    saved = pretrained.model.han.embeddings.weight.numpy(force=True)[: len(saved_tokenizer), : initial.vectors.shape[1]]
    vectors = np.concatenate([saved, initial.vectors[len(saved) :]])
    if new_tokens := tokens[len(saved) :]:
        pieces = saved_tokenizer.encode_ragged([token.removeprefix(CONTINUATION_PREFIX) for token in new_tokens])
        lengths = pieces.words_per_document
        # Words that were all `<unk>` are told apart by the vectors of the new data.
        is_unknown = segment_sum(pieces.ids, lengths) == UNK_ID * lengths
        means = segment_sum(saved[pieces.ids], lengths) / lengths[:, None]
        vectors[len(saved) :] = means + vectors[len(saved) :] * is_unknown[:, None] / 2
    return replace(initial, vectors=vectors)


@torch.no_grad()
def build_model_from_pretrained(
    config: HANConfig, pretrained: Pretrained, objective: Objective, vectors: np.ndarray, seed: int
) -> HANForSequenceClassification:
    """Return a copy of the saved model with rows for new classes, and with `vectors` from `extend_embeddings`."""
    torch.manual_seed(seed)
    model, saved = HANForSequenceClassification(config), pretrained.model
    for level in "word_level", "sentence_level":
        getattr(model.han, level).load_state_dict(getattr(saved.han, level).state_dict())
    model.han.embeddings.weight[:, : vectors.shape[1]] = torch.from_numpy(vectors)
    # Outside regression, the mean is 0 and the std 1.
    head, indices, saved_indices = model.classifier, pretrained.indices, pretrained.saved_indices
    head.weight[indices] = saved.classifier.weight[saved_indices] / objective.std
    head.bias[indices] = (saved.classifier.bias[saved_indices] - objective.mean) / objective.std
    return model
