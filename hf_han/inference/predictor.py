"""`HANPredictor`: raw texts to scores and explanations, in bounded memory and on all threads."""

import functools
import logging
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, overload

import numpy as np

from hf_han.core.labels import LabelSet
from hf_han.core.model_spec import ModelSpec
from hf_han.core.parallel import call_with_threads, get_thread_count, parallel_map
from hf_han.core.ragged import Ragged
from hf_han.core.task import Task
from hf_han.core.texts import Texts, is_blank, read_chunk, split_into_chunks, to_texts
from hf_han.inference.explainer import explain_batch, resolve_target_indices, resolve_versus_indices
from hf_han.inference.explanation import Explanation
from hf_han.inference.model_files import DEFAULT_MODEL, read_model_files, resolve_model_path
from hf_han.inference.network import Network, TextScorer
from hf_han.inference.numpy_level import NumpyHead, NumpyLevel
from hf_han.inference.prediction import Prediction, validate_threshold
from hf_han.inference.scope import ScopeScorer
from hf_han.inference.unknown_words import count_unknown_words, find_unknown_tokens, warn_of_unknown_words
from hf_han.tokenization.encoder import ALPHABETIC_CONTINUATION, TextEncoder

# These bound the words of a chunk too. An explanation keeps every word's hidden state.
_CHARACTERS_PER_CHUNK, _CHARACTERS_PER_GPU_CHUNK, _CHARACTERS_PER_EXPLAINED_CHUNK = 450_000, 2_000_000, 150_000
_MAX_SINGLE_CALL_CHARACTERS = 150_000  # A longer text is worth several threads.
_SCORES_PER_CHARACTER = 2  # So that a chunk has fewer than a million scores.
_ARRAY_FIELDS = "scores", "is_blank", "unknown_rate", "out_of_scope"  # A chunk may omit the last two.
_CACHED_ATTRIBUTES = "_numpy_network", "_kernel_network", "_text_scorer", "_scope_scorer"

_logger = logging.getLogger(__name__)


class HANPredictor:
    """Predicts and explains with a trained model, without torch.

    Texts are lists, arrays, Series, Arrow arrays or `Dataset` columns. The first small inputs are answered with NumPy,
    and the compiled kernels load once the work justifies it, or in `warm_up`. By default, `thread_count` is
    `OMP_NUM_THREADS`, or else the number of CPUs that the process may use.
    """

    thread_count: int | None = None

    def __init__(
        self, spec: ModelSpec, encoder: TextEncoder, weights: Mapping[str, np.ndarray], thread_count: int | None = None
    ) -> None:
        if thread_count is not None and (not isinstance(thread_count, int) or thread_count < 1):
            raise ValueError(f"thread_count must be None or an integer of at least 1; got {thread_count!r}.")
        self.spec, self.encoder, self._weights, self.thread_count = spec, encoder, weights, thread_count

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        token: str | None = None,
        revision: str | None = None,
        thread_count: int | None = None,
    ) -> Self:
        """Load a directory, the bundled "han-imdb" or a Hub repo, without running any of its code."""
        config, weights, encoder = read_model_files(resolve_model_path(name, token, revision))
        return cls(ModelSpec.from_dict(config), encoder, weights, thread_count)

    def warm_up(self, explain: bool = False) -> Self:
        """Load the kernels of prediction now, and those of explanation if `explain`, so that no later call waits."""
        self.encoder.load_kernels()
        with warnings.catch_warnings(action="ignore"):
            self.predict_proba([""]), self.predict_proba(["."])
        if explain:
            self.explain("")
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _CACHED_ATTRIBUTES}

    @property
    def network(self) -> Network:
        return self._kernel_network if self.encoder.is_warm else self._numpy_network

    @functools.cached_property
    def _numpy_network(self) -> Network:
        return Network.from_weights(self.spec, self._weights, NumpyLevel, NumpyHead)

    @functools.cached_property
    def _kernel_network(self) -> Network:
        try:
            from hf_han.kernels.head import KernelHead
            from hf_han.kernels.level_runner import LevelRunner
        except ImportError as error:
            _logger.warning("Prediction is much slower without the compiled kernels: %s", error)
            return self._numpy_network
        return Network.from_weights(
            self.spec, self._weights, functools.partial(LevelRunner, is_frozen=True), KernelHead
        )

    @functools.cached_property
    def _text_scorer(self) -> TextScorer | None:
        if isinstance(self.network.head, NumpyHead):
            return None
        from hf_han.inference.single_text import build_text_scorer

        return build_text_scorer(self.encoder, self.network, self._scope_scorer.surprisals)

    @functools.cached_property
    def _scope_scorer(self) -> ScopeScorer:
        return ScopeScorer(self.spec.scope, self.spec.vocab_size)

    @property
    def task_(self) -> Task:
        return self.spec.task

    @property
    def labels_(self) -> LabelSet:
        return self.spec.label_set

    @property
    def classes_(self) -> np.ndarray:
        """The labels with their original types, in the order of `predict_proba`'s columns. Empty in regression."""
        return self.labels_.to_array()

    def predict_logits(self, texts: Any) -> np.ndarray:
        """Return float32 logits, [documents, labels]."""
        return _concatenate_chunks(self._map_scores(lambda logits, _: logits, texts, applies_activation=False))

    def predict_proba(self, texts: Any) -> np.ndarray:
        """Return calibrated probabilities, [documents, classes]. For a regression, return its values in one column."""
        return _concatenate_chunks(self._map_scores(lambda scores, _: scores, texts))

    def compute_prediction(self, texts: Any, threshold: float | None = None, *, with_scope: bool = True) -> Prediction:
        """Return the scores and the labels, and if `with_scope`, each text's `unknown_rate` and `out_of_scope`."""
        validate_threshold(self.task_, threshold)
        chunks = self._describe_chunks(texts) if with_scope else self._map_scores(_mark_blank_texts, texts)
        arrays = map(_concatenate_chunks, zip(*chunks, strict=True))
        return Prediction(self.spec, threshold=threshold, **dict(zip(_ARRAY_FIELDS, arrays, strict=False)))

    def predict(self, texts: Any, threshold: float | None = None) -> Any:
        """Return each text's label, its value, or its list of labels (a 0/1 matrix, if the model was fitted on one).

        `threshold` is the lowest probability at which a label is given, by default the model's own. Below it, a
        single-label model abstains with None.
        """
        validate_threshold(self.task_, threshold)
        returns_matrix = self.task_ is Task.MULTI and self.spec.predicts_matrix

        def decide_chunk(scores: np.ndarray, _: list[str]) -> Any:
            prediction = Prediction(self.spec, scores, threshold=threshold)
            return prediction.decisions.astype(int) if returns_matrix else prediction.labels

        chunks = self._map_scores(decide_chunk, texts)
        return (
            [row for chunk in chunks for row in chunk] if isinstance(chunks[0], list) else _concatenate_chunks(chunks)
        )

    @overload
    def explain(self, text: str, label: Any = None, versus: Any = None) -> Explanation: ...  # type: ignore[overload-overlap]
    @overload
    def explain(self, text: Iterable[str], label: Any = None, versus: Any = None) -> list[Explanation]: ...
    def explain(self, text: Any, label: Any = None, versus: Any = None) -> Explanation | list[Explanation]:
        """Explain the score of one text or many for `label`: one label, one per text, or None for the predicted one.

        `versus`, in the same forms, explains why `label` and not that class. It is ignored where the two are equal.
        """
        texts = [text] if isinstance(text, str) else to_texts(text)
        target_indices = resolve_target_indices(self.labels_, label, len(texts))
        versus_indices = resolve_versus_indices(self.labels_, versus, len(texts))

        def explain_chunk(batch: Ragged, kinds: np.ndarray, chunk_texts: list[str], chunk: slice) -> list[Explanation]:
            masks = kinds >= ALPHABETIC_CONTINUATION, find_unknown_tokens(kinds)
            indices = target_indices[chunk], versus_indices[chunk]
            return explain_batch(self.spec, self.network, batch, *masks, chunk_texts, *indices)

        chunks = self._map_chunks(explain_chunk, texts, _CHARACTERS_PER_EXPLAINED_CHUNK, spans=True)
        return chunks[0][0] if isinstance(text, str) else [explanation for chunk in chunks for explanation in chunk]

    def _select_scorer(self) -> tuple[Callable[[Ragged, bool], np.ndarray], bool]:
        """Return a function like `_score_batch`, and whether it runs on a GPU."""
        return self._score_batch, False

    def _score_batch(self, batch: Ragged, applies_activation: bool) -> np.ndarray:
        network, task = self.network, self.spec.task
        applies_softmax = applies_activation and task is Task.SINGLE
        outputs = network.head(network.compute_document_vectors(batch), applies_softmax)
        return task.apply_activation(outputs) if applies_activation and not applies_softmax else outputs

    def _score_text(self, text: Any, applies_activation: bool, totals: list[float] | None = None) -> np.ndarray | None:
        """`_score_batch` for one text, or None if the single kernel call does not apply to it."""
        is_short = type(text) is str and len(text) < _MAX_SINGLE_CALL_CHARACTERS
        if not (is_short and self.encoder.is_warm and (scorer := self._text_scorer)) or is_blank(text):
            return None
        is_single_label = self.spec.task is Task.SINGLE
        outputs = scorer(text, applies_activation and is_single_label, totals)
        if outputs is None or is_single_label or not applies_activation:
            return outputs
        return self.spec.task.apply_activation(outputs)

    def _map_scores[Result](
        self, function: Callable[[np.ndarray, list[str]], Result], texts: Any, applies_activation: bool = True
    ) -> list[Result]:
        """Return `function(scores or logits, texts)` of each chunk, of which there is at least one."""
        if (
            type(texts) is list
            and len(texts) == 1
            and (scores := self._score_text(texts[0], applies_activation)) is not None
        ):
            return [function(self.spec.clip_logits(scores), texts)]
        results = self._map_batches(lambda scores, chunk, *_: function(scores, chunk), texts, applies_activation)
        return results or [function(np.empty((0, self.spec.label_count), np.float32), [])]

    def _describe_chunks(self, texts: Any) -> list[tuple[np.ndarray, ...]]:
        """Return the array fields of a `Prediction` for each chunk, of which there is at least one."""
        scorer = self._scope_scorer
        if type(texts) is list and len(texts) == 1:
            totals: list[float] = []
            if (scores := self._score_text(texts[0], True, totals)) is not None:
                return [scorer.describe_text(self.spec.clip_logits(scores), totals)]
        return self._map_batches(scorer.describe_batch, texts, True) or [
            scorer.describe_batch(self.predict_proba([]), [], Ragged.empty(spans=False), np.zeros(0, np.uint8))
        ]

    def _map_batches[Result](
        self,
        function: Callable[[np.ndarray, list[str], Ragged, np.ndarray], Result],
        texts: Any,
        applies_activation: bool,
    ) -> list[Result]:
        """Return `function(scores or logits, texts, batch, token kinds)` of each chunk."""
        score_batch, is_on_gpu = self._select_scorer()

        def process_chunk(batch: Ragged, kinds: np.ndarray, chunk_texts: list[str], _: slice) -> Result:
            return function(self.spec.clip_logits(score_batch(batch, applies_activation)), chunk_texts, batch, kinds)

        characters_per_chunk = _CHARACTERS_PER_GPU_CHUNK if is_on_gpu else _CHARACTERS_PER_CHUNK
        return self._map_chunks(process_chunk, to_texts(texts), characters_per_chunk, sequential=is_on_gpu)

    def _map_chunks[Result](
        self,
        function: Callable[[Ragged, np.ndarray, list[str], slice], Result],
        texts: Texts,
        characters_per_chunk: int,
        spans: bool = False,
        sequential: bool = False,
    ) -> list[Result]:
        """Return `function(batch, token kinds, texts, slice)` of each chunk, and warn if many words are unknown.

        If `sequential`, only the tokenizing within each chunk is parallel.
        """
        word_counts = []
        encode = self.encoder.encode_texts if sequential else self.encoder.encode_chunk

        def process_chunk(chunk: slice) -> Result:
            chunk_texts = read_chunk(texts, chunk)
            batch = encode(chunk_texts, spans)
            kinds = self.encoder.get_token_kinds(batch.ids)
            word_counts.append(count_unknown_words(kinds, chunk_texts))
            return function(batch, kinds, chunk_texts, chunk)

        overhead_per_text = self.spec.label_count // _SCORES_PER_CHARACTER
        thread_count = 1 if sequential else self.thread_count or get_thread_count()
        chunks = split_into_chunks(texts, characters_per_chunk, overhead_per_text, thread_count)
        if sequential or len(chunks) == 1:
            results = [call_with_threads(self.thread_count, process_chunk, chunk) for chunk in chunks]
        else:
            results = call_with_threads(self.thread_count, parallel_map, process_chunk, chunks)
        warn_of_unknown_words(self.encoder, word_counts)
        return results


def _mark_blank_texts(scores: np.ndarray, texts: list[str]) -> tuple[np.ndarray, ...]:
    return scores, np.fromiter(map(is_blank, texts), bool)


def _concatenate_chunks(chunks: Sequence[np.ndarray]) -> np.ndarray:
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
