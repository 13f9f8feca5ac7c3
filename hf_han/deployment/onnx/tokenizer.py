"""The export's `tokenizer.json`: the model's ids and offsets on every engine, with patterns that run faster.

Tokenizing takes longer than the graph. tokenizers 1.x runs a pattern as a finite automaton only if it has no
lookaround, except a final positive lookahead. Otherwise it backtracks at every character, some 20 times slower.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from tokenizers import Tokenizer

from hf_han.tokenization.formats import find_format
from hf_han.tokenization.rules import MARKER
from hf_han.tokenization.rules_v1 import convert_to_portable

Step = dict[str, Any]  # A normalizer or a pre-tokenizer, as in `tokenizer.json`.

_FINAL_NEGATIVE_LOOKAHEAD = re.compile(r"(.)\(\?!\[(.*)\]\)")
_JOINER_AND_DOT = r"|\x{200d}(?!\p{So})|\x{307}(?<=i\x{307})"
# Text up to the first `="`, `='` or `data-`. The lookahead only keeps backtracking linear, as does a pattern that can
# match no later occurrence: it spells out each way in which a prefix of those strings breaks off.
_LAZY_ATTRIBUTE_SEARCH = "(?=[^<>]*>)[^<>]*?"
_PREFIXES = "(?:=|d|da|dat|data)*"
_BROKEN_PREFIX = """(?:=[^"'<>=d]|d[^a<>=d]|da[^t<>=d]|dat[^a<>=d]|data[^<>=d-])"""
_ATTRIBUTE_SEARCH = f"(?:[^<>=d]|{_PREFIXES}{_BROKEN_PREFIX})*{_PREFIXES}"
# Printable ASCII that ends in a space, without a word that could reach the length limit.
_ASCII_RUN = "(?:[!-~]{1,30} {1,4}){1,30}"
_ASCII_LETTER = "(?:[0-9](?:[.,][0-9])*|[a-z_])"
_ASCII_TOKEN = f"{_ASCII_LETTER}(?:'?{_ASCII_LETTER})*|{MARKER}|[^ ]"


def _build_replacement(pattern: str, content: str) -> Step:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _rewrite_normalizer(step: Step) -> Iterator[Step]:
    """Yield the steps that are equivalent to one normalizer of a standard format."""
    pattern = step.get("pattern", {}).get("Regex", "")
    if pattern.startswith("<!--"):  # With the common prefix factored out, most characters fail one test, not three.
        yield _build_replacement(f"<(?:{pattern[1:].replace('|<', '|')})", step["content"])
    elif _LAZY_ATTRIBUTE_SEARCH in pattern:
        yield _build_replacement(pattern.replace(_LAZY_ATTRIBUTE_SEARCH, _ATTRIBUTE_SEARCH), step["content"])
    elif match := _FINAL_NEGATIVE_LOOKAHEAD.fullmatch(pattern):
        yield _build_replacement(f"{match[1]}(?=[^{match[2]}]|$)", step["content"])
    elif pattern.endswith(_JOINER_AND_DOT):
        # Soft hyphens become another invisible character, so that one can mark each dot that follows an i.
        yield _build_replacement(r"\x{ad}", "\u034f")
        yield _build_replacement(r"i(?=\x{307})", "i\xad")
        yield _build_replacement(r"\x{200d}(?=\P{So}|$)", "")
        yield _build_replacement(r"\x{ad}\x{307}|" + pattern.removesuffix(_JOINER_AND_DOT), "")
    else:
        yield step


def _rewrite_word_splitter(step: Step) -> Step:
    """Pass runs of ASCII words through the general pattern whole, and split them with one that has no lookaround.

    Only those runs contain a space, so the second pattern keeps any other piece as it is.
    """
    patterns = f"{_ASCII_RUN}|{step['pattern']['Regex']}", f"^[^ ]+$|{_ASCII_TOKEN}"
    return {"type": "Sequence", "pretokenizers": [step | {"pattern": {"Regex": pattern}} for pattern in patterns]}


def serialize_tokenizer(backend: Tokenizer) -> bytes:
    """Return a `tokenizer.json` with which `tokenizers` alone produces the model's ids."""
    tokenizer_format = find_format(backend)
    if tokenizer_format and tokenizer_format.version == 1:
        backend = convert_to_portable(backend)
    definition = json.loads(backend.to_str())
    if tokenizer_format:
        steps = definition["normalizer"]["normalizers"]
        steps[:] = [new_step for step in steps for new_step in _rewrite_normalizer(step)]
        definition["pre_tokenizer"] = _rewrite_word_splitter(definition["pre_tokenizer"])
    # The format has no `split_special_tokens`, so special tokens are omitted: a literal "<pad>" must remain text.
    added_tokens = [token for token in definition["added_tokens"] if not token["special"]]
    definition["model"]["vocab"] |= {token["content"]: token["id"] for token in added_tokens}
    definition |= {"added_tokens": added_tokens, "padding": None, "truncation": None}
    return json.dumps(definition, ensure_ascii=False, separators=(",", ":")).encode()
