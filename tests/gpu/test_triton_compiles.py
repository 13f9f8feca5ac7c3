"""Properties of the kernels as compiled for an A100 and an H100. No GPU is needed."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

ARCHITECTURES = 80, 90
MAX_SHARED_MEMORY = 99 * 1024  # Bytes per program on the smallest supported GPU.
pytestmark = pytest.mark.parametrize("arch", ARCHITECTURES, ids="sm_{}".format)


@pytest.fixture(scope="module")
def compiled_kernels():
    pytest.importorskip("triton", reason="Triton is not installed")
    # In a fresh process, because the interpreter leaves Triton's language patched.
    command = [sys.executable, Path(__file__).with_name("compile_kernels.py"), *map(str, ARCHITECTURES)]
    result = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def kernels(compiled_kernels, arch):
    return [kernel for kernel in compiled_kernels if kernel["arch"] == arch]


def test_batch_shape_does_not_trigger_recompilation(kernels):
    # The GRU specialises on whether `index` and `saved` are None, and average pooling on whether `keys` is.
    expected_variants = {
        "gru_forward_kernel": 4,
        "gru_backward_kernel": 1,
        "average_pool_forward_kernel": 2,
        "average_pool_backward_kernel": 2,
        "max_pool_forward_kernel": 1,
        "max_pool_backward_kernel": 1,
    }
    assert Counter(kernel["name"] for kernel in kernels if kernel["sizes"] == "paper") == expected_variants


def test_supported_sizes_fit_shared_memory_without_spills(kernels):
    assert {kernel["sizes"] for kernel in kernels} == {"smallest", "paper", "largest"}
    assert [kernel for kernel in kernels if kernel["shared"] > MAX_SHARED_MEMORY or kernel["spilled_bytes"]] == []


def test_gru_kernels_use_tensor_cores_and_prefetch(kernels):
    gru_kernels = [kernel for kernel in kernels if kernel["name"].startswith("gru_")]
    assert {(kernel["tensor_cores"], kernel["prefetches"]) for kernel in gru_kernels} == {(True, True)}
