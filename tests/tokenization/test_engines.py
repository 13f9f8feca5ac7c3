"""`tokenizer.json` on other engines.

Set `TOKENIZERS_1_PYTHON` to a Python that has tokenizers 1.x, and `NODE_PATH` to a `node_modules` directory that has
`@huggingface/tokenizers`. A test skips without its variable.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from hf_han.core.texts import replace_surrogates
from hf_han.tokenization.encoder_tokenizers import TokenizersEncoder
from hf_han.tokenization.formats import FORMATS
from hf_han.tokenization.rules import SPECIAL_TOKENS
from hf_han.tokenization.rules_v1 import build_v1_backend, convert_to_portable
from tests.tokenization.predict_texts import describe_predictions
from tests.tokenization.samples import generate_texts, list_sample_pieces

TEXTS = ["Dr. Gray met J. Lee (at 3.50). ΟΔΟΣ. 好。ok", *map(replace_surrogates, generate_texts(500, seed=0))]
MARKED_UP_TEXTS = [
    "Dr. Gray isn&#39;t <b>un</b>kind &amp; fair.<br /><br />A br b <!-- b --> b &unknown; &lt;br&gt; b < br",
    "Cafe\u0301 İyi ﬁlm… ＷｉＦｉ soft\xadware 👍🏽 ½. 房间很好，下次再来！ok <sssss> sssss",
    "정말 좋다. अच्छा है। The w1 goal",
    "",
]


def list_words(build_backend):
    return TokenizersEncoder(build_backend([*SPECIAL_TOKENS])).count_words([TEXTS, TEXTS])


def select_command(engine):
    directory = Path(__file__).parent
    if engine == "python" and (python := os.environ.get("TOKENIZERS_1_PYTHON")):
        return [python, directory / "encode_with_tokenizers.py"]
    if engine == "node" and Path(os.environ.get("NODE_PATH", ""), "@huggingface/tokenizers").exists():
        return ["node", directory / "encode_with_node.cjs"]
    pytest.skip(f"The {engine} engine is not configured.")


@pytest.mark.parametrize("engine", ["python", "node"])
@pytest.mark.parametrize("tokenizer_format", FORMATS, ids=["v1-portable", "v2"])
def test_other_engine_gives_the_same_ids(tokenizer_format, engine, tmp_path):
    command = [*select_command(engine), tmp_path / "tokenizer.json"]
    tokens = list_sample_pieces(list_words(tokenizer_format.build_backend))
    backend = tokenizer_format.build_backend([*SPECIAL_TOKENS, *tokens])
    if tokenizer_format.version == 1:
        backend = convert_to_portable(backend)
    backend.save(str(command[-1]))
    output = subprocess.check_output(command, input=json.dumps(TEXTS), text=True)
    assert json.loads(output) == [encoding.ids for encoding in backend.encode_batch(TEXTS)]


@pytest.mark.parametrize("version", ["v1", "v2", "current"])
def test_predictor_gives_the_same_results_on_tokenizers_1(version, tokenizer, make_model, tmp_path):
    script = Path(__file__).with_name("predict_texts.py")
    make_model(tokenizer).save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    directory = tmp_path if version == "current" else script.parents[1] / "released" / version / "model"
    arguments = [str(directory), json.dumps([*MARKED_UP_TEXTS, *TEXTS[:150]])]
    command = [select_command("python")[0], script]
    actual = json.loads(subprocess.check_output([*command, *arguments]))
    expected = describe_predictions(*arguments)
    assert actual["ids"] == expected["ids"]
    assert actual["words"][: len(MARKED_UP_TEXTS)] == expected["words"][: len(MARKED_UP_TEXTS)]
    np.testing.assert_allclose(actual["scores"], expected["scores"], atol=1e-5)


def test_portable_format_1_rules_find_the_same_sentences():
    backend = build_v1_backend([*SPECIAL_TOKENS, *[*list_words(build_v1_backend)][::2]])
    expected = TokenizersEncoder(backend).encode(TEXTS, spans=False)
    actual = TokenizersEncoder(convert_to_portable(backend)).encode(TEXTS, spans=False)
    np.testing.assert_equal((actual.ids, actual.sentence_lengths), (expected.ids, expected.sentence_lengths))
