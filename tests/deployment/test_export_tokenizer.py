"""The export's rewritten patterns give the ids and offsets of the model's own, on every engine."""

import json
import re
import subprocess

import numpy as np
import pytest
from tokenizers import Tokenizer

from hf_han.core.texts import replace_surrogates
from hf_han.deployment.onnx.tokenizer import serialize_tokenizer
from hf_han.tokenization.encoder_tokenizers import TokenizersEncoder
from hf_han.tokenization.formats import FORMATS
from hf_han.tokenization.rules import SPECIAL_TOKENS
from hf_han.tokenization.rules_v1 import convert_to_portable
from tests.tokenization.samples import generate_texts, list_sample_pieces
from tests.tokenization.test_engines import select_command

# Each of the rewritten patterns depends on the order of these.
FRAGMENT_GROUPS = [
    [*"a1_',.-  ", "<sssss>", "é", "a" * 29],
    [*"iIa\u0307\xad\u034f\u200d👩 ", "&shy;", "<b>"],
    [*"！？!)。a\n"],
    ["<!--", "-->", "<style>", "</STYLE>", "<script ", "</script>", ">", "a "],
    ["<p ", "<my-tag ", *"=\"'>-x", "d", "da", "dat", "data", "data-"],
]
RNG = np.random.default_rng(0)
TEXTS = [
    "ab " * 100,
    *map(replace_surrogates, generate_texts(300, seed=1)),
    *("".join(RNG.choice(fragments, RNG.integers(25))) for fragments in FRAGMENT_GROUPS * 200),
]


@pytest.fixture(scope="module", params=FORMATS, ids=["v1", "v2"])
def exported(request):
    """The exported definition, and the encodings of `TEXTS` by the model's own patterns."""
    words = TokenizersEncoder(request.param.build_backend([*SPECIAL_TOKENS])).count_words([TEXTS, TEXTS])
    backend = request.param.build_backend([*SPECIAL_TOKENS, *list_sample_pieces(words)])
    reference = convert_to_portable(backend) if request.param.version == 1 else backend
    return serialize_tokenizer(backend), reference.encode_batch(TEXTS)


def test_ids_and_offsets_are_unchanged(exported):
    definition, encodings = exported
    tokenizer = Tokenizer.from_buffer(definition)
    for text, expected in zip(TEXTS, encodings, strict=True):
        actual = tokenizer.encode(text)
        assert (actual.ids, actual.offsets) == (expected.ids, expected.offsets), text


@pytest.mark.parametrize("engine", ["python", "node"])
def test_other_engine_gives_the_same_ids(exported, engine, tmp_path):
    definition, encodings = exported
    (tmp_path / "tokenizer.json").write_bytes(definition)
    command = [*select_command(engine), tmp_path / "tokenizer.json"]
    output = subprocess.check_output(command, input=json.dumps(TEXTS), text=True)
    assert json.loads(output) == [encoding.ids for encoding in encodings]


def test_few_patterns_need_backtracking(exported):
    """A rewrite must not be lost when a pattern of the model changes. The remaining ones have no other form."""
    patterns = [
        step.get("pattern", {}).get("Regex", "") for step in json.loads(exported[0])["normalizer"]["normalizers"]
    ]
    starts = {
        pattern[:4]
        for pattern in patterns
        if re.search(r"\(\?<?[=!]", re.sub(r"\(\?=[^()]*\)$|\(\?=.*\$\)$", "", pattern))
    }
    assert starts <= {"<(?:", r"\.(?", "(?<="}  # Hidden markup, abbreviations and sentence ends.
