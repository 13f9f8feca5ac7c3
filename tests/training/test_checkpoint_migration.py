"""Checkpoints of format version 1 are found by their directory name, and need the folds that they were trained on.

The expected values were computed by commit 06c659c, and must never change.
"""

import zlib
from pathlib import Path

import pytest

from hf_han.data import Examples
from hf_han.training.checkpoint_migration import rebuild_v1_plan
from hf_han.training.corpus import Sources
from hf_han.training.inputs import read_inputs
from hf_han.training.options import resolve_options


def generate_rows(start, stop):
    """Return texts with what later releases treat differently: near-duplicates, identifiers, markup and ligatures."""
    texts = [
        " ".join(f"w{index // 2 * step % 53}" for step in range(1, 30))
        + f" Order 4111222233334444 &amp; magni\ufb01cent <p>ter\u00adrible</p> {index}."
        for index in range(start, stop)
    ]
    return texts, [["food", "space", "sport"][index // 2 % 3] for index in range(start, stop)]


TEXTS, LABELS = generate_rows(0, 120)
CASES = {
    "defaults": ({}, {}),
    "no-validation": ({"validation_fraction": 0, "evidence": False, "weight_decay": 0.1}, {}),
    "groups": ({"seed": 3}, {"train": (TEXTS, LABELS, [index // 10 for index in range(120)])}),
    "unlabelled": ({"recipe": "imdb-large", "label_names": "food=meal"}, {"unlabelled": (generate_rows(60, 160)[0],)}),
    "regression": ({}, {"train": (TEXTS, [index / 7 for index in range(120)]), "validation": (TEXTS[:2], [0.5, 1.5])}),
    "pretrained": ({"from_model": "model"}, {}),
}
EXPECTED = {
    "defaults": ("4324ccaf", 4198608146),
    "no-validation": ("6f53a731", None),
    "groups": ("208eac36", 3795170689),
    "unlabelled": ("fb31ae07", 2557468497),
    "regression": ("2c5f926f", 696070682),
    "pretrained": ("43a8cdbf", None),
}


@pytest.mark.parametrize("case", CASES)
def test_rebuilt_plan_matches_version_1(case, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "released" / "v1")
    overrides, splits = CASES[case]
    sources = Sources(**{name: Examples(*columns) for name, columns in ({"train": (TEXTS, LABELS)} | splits).items()})
    options = resolve_options(overrides)
    fingerprint, plan = rebuild_v1_plan(read_inputs(sources, options), options, world_size=1)
    assert (fingerprint, None if plan.folds is None else zlib.crc32(bytes(plan.folds.tolist()))) == EXPECTED[case]
