"""Transformers as teachers. A long text is read in equal windows, whose outputs are averaged."""

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import ModelCard
from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from hf_han.core.escaping import format_list
from hf_han.core.labels import LabelSet
from hf_han.core.task import Task

_MAX_WINDOW_TOKENS = 512  # Attention is quadratic, and few models are trained on longer texts.
_SLACK_TOKENS = 8  # A window that starts within a word is tokenized differently.
_TOKENS_PER_CPU_BATCH, _TOKENS_PER_GPU_BATCH = 2_048, 32_768
_CHARACTERS_PER_BATCH_TOKEN = 20
_PROMPT_NAMES = ("classification", "query")


class WindowedTransformer(ABC):
    """A `TextModel`."""

    label_set: LabelSet | None = None

    def __init__(self, model: torch.nn.Module, tokenizer: Any, max_length: int, prompt: str = "") -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise ValueError(
                "it is not a transformer with a fast tokenizer. For a static model, use the option vectors."
            )
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # Decoders have none.
        self.model, self.tokenizer, self.prompt = model.eval(), tokenizer, prompt
        self.max_length, self.device = min(max_length, _MAX_WINDOW_TOKENS), next(model.parameters()).device
        self._window_tokens = max(self.max_length - len(tokenizer(prompt).input_ids) - _SLACK_TOKENS, 1)
        self.uses_gpu = self.device.type == "cuda"
        self._tokens_per_batch = _TOKENS_PER_GPU_BATCH if self.uses_gpu else _TOKENS_PER_CPU_BATCH
        self.characters_per_chunk = _CHARACTERS_PER_BATCH_TOKEN * self._tokens_per_batch

    @abstractmethod
    def forward_windows(self, windows: list[str]) -> Tensor:
        """Return [windows, outputs]."""

    def enable_autocast(self) -> torch.autocast:
        """Use bfloat16 on a GPU that has it. On a CPU it is rarely faster."""
        is_supported = self.uses_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast(self.device.type, torch.bfloat16, is_supported)

    def split_texts(self, texts: list[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Return the windows of `texts`, and the text index and token count of each."""
        settings = {"add_special_tokens": False, "return_offsets_mapping": True, "truncation": False, "verbose": False}
        windows, text_indices, token_counts = [], [], []
        for index, offsets in enumerate(self.tokenizer(texts, **settings).offset_mapping):
            count = max(-(-len(offsets) // self._window_tokens), 1)
            cuts = [0, *(offsets[len(offsets) * part // count][0] for part in range(1, count)), len(texts[index])]
            windows += [texts[index][start:end] for start, end in pairwise(cuts)]
            text_indices += [index] * count
            token_counts += [len(offsets) // count] * count
        return windows, np.array(text_indices), np.array(token_counts)

    @torch.inference_mode()
    def compute_outputs(self, texts: list[str]) -> np.ndarray:
        windows, text_indices, token_counts = self.split_texts(texts)
        batches = list(self._iter_batches(token_counts))
        with self.enable_autocast():
            outputs = torch.cat([self.forward_windows([windows[index] for index in batch]) for batch in batches])
        window_outputs = outputs.float().cpu().numpy()[np.concatenate(batches).argsort()]
        starts = np.flatnonzero(np.diff(text_indices, prepend=-1))
        return np.add.reduceat(window_outputs, starts) / np.bincount(text_indices)[:, None].astype(np.float32)

    def _iter_batches(self, token_counts: np.ndarray) -> Iterator[np.ndarray]:
        """Yield window indices by descending length, so that little of a batch is padding."""
        order = np.argsort(-token_counts, kind="stable")
        while len(order):
            size = max(self._tokens_per_batch // (token_counts[order[0]] + _SLACK_TOKENS), 1)
            yield order[:size]
            order = order[size:]


class TransformerClassifier(WindowedTransformer):
    def __init__(self, name: str, settings: dict[str, Any], device: str) -> None:
        model, report = AutoModelForSequenceClassification.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, **settings
        )
        if missing := report["missing_keys"]:
            raise ValueError(f"its files lack the weights {format_list(sorted(missing))}, which would be random.")
        tokenizer, config = AutoTokenizer.from_pretrained(name, **settings), model.config
        position_count = getattr(config, "max_position_embeddings", _MAX_WINDOW_TOKENS)
        limits = [limit for limit in (tokenizer.model_max_length, position_count) if limit > 0]  # XLNet has -1.
        super().__init__(model.to(device), tokenizer, min(limits))
        config.pad_token_id = tokenizer.pad_token_id  # A decoder's classifier finds the last token by it.
        task = Task.from_problem_type(config.problem_type, config.num_labels)
        if task is Task.REGRESSION and config.num_labels > 1:
            raise ValueError(f"it predicts {config.num_labels} values, and a HAN predicts one.")
        classes = () if task is Task.REGRESSION else tuple(map(config.id2label.get, range(config.num_labels)))
        self.label_set = LabelSet(task, classes)

    def forward_windows(self, windows: list[str]) -> Tensor:
        inputs = self.tokenizer(windows, padding=True, truncation=True, max_length=self.max_length, return_tensors="pt")
        return self.model(**inputs.to(self.device)).logits


class TransformerEncoder(WindowedTransformer):
    """sentence-transformers applies the model's own pooling and projections, or else the mean of its states."""

    def __init__(self, name: str, settings: dict[str, Any], device: str) -> None:
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(name, device=device, model_kwargs={"dtype": torch.float32}, **settings)
        prompt = _select_prompt(model.prompts, model.default_prompt_name, name)
        super().__init__(model, model.tokenizer, model.max_seq_length or _MAX_WINDOW_TOKENS, prompt)

    def forward_windows(self, windows: list[str]) -> Tensor:
        inputs = self.model.preprocess(windows, prompt=self.prompt or None)  # type: ignore[operator]
        inputs = {key: value.to(self.device) if isinstance(value, Tensor) else value for key, value in inputs.items()}
        return self.model(inputs)["sentence_embedding"]


def _select_prompt(prompts: Mapping[str, str | None], default_name: str | None, name: str) -> str:
    """Return the configured prompt. E5 and Nomic models ask for theirs only in the card, as `"query: "`."""
    by_name = {key.lower(): prompt for key, prompt in prompts.items() if prompt}
    for key in _PROMPT_NAMES[0], (default_name or "").lower(), _PROMPT_NAMES[1]:
        if key in by_name:
            return by_name[key]
    with contextlib.suppress(OSError, ValueError):  # There may be no card.
        card = ModelCard.load(Path(name, "README.md") if Path(name).is_dir() else name, ignore_metadata_errors=True)
        return next((f"{key}: " for key in _PROMPT_NAMES if re.search(f"[\"']{key}: ", card.text)), "")
    return ""


def load_transformer(name: str, config: Mapping[str, Any], trust_remote_code: bool, device: str) -> WindowedTransformer:
    if config.get("auto_map") and not trust_remote_code:  # transformers might substitute a built-in architecture.
        raise ValueError("it needs trust_remote_code.")
    # Without `local_files_only`, sentence-transformers looks a directory's path up on the Hub.
    settings = {"trust_remote_code": trust_remote_code, "local_files_only": Path(name).is_dir()}
    is_classifier = any(kind.endswith("ForSequenceClassification") for kind in config.get("architectures") or ())
    return (TransformerClassifier if is_classifier else TransformerEncoder)(name, settings, device)
