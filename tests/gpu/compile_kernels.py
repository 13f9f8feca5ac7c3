"""Compile, with no GPU, every kernel that the level launches, and print one JSON line for each.

    python tests/gpu/compile_kernels.py 80 90

The level runs as it would on a GPU, but each launch stops after compiling, so the specialisations match a GPU run's.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from hf_han.model.backends import triton_level
from hf_han.model.level import Level

PAPER_SIZES, MAX_SIZES, MIN_SIZES = (50, 100), (triton_level.MAX_HIDDEN_SIZE, triton_level.MAX_ATTENTION_SIZE), (1, 1)


def launch_levels(sizes, poolings, with_inference):
    for pooling in poolings:
        level = Level(8, sizes[0], 2 if with_inference else 1, sizes[1], pooling, dropout=0.0)
        for sequence_count in 1, 3, 16:  # These differ in every property that Triton specialises on by default.
            arguments = (
                level,
                torch.zeros(2, 8),
                np.zeros(2 * sequence_count, np.int64),
                np.full(sequence_count, 2),
                False,
            )
            triton_level.run_level(*arguments).pooled.sum().backward()
            if with_inference:
                with torch.no_grad():
                    triton_level.run_level(*arguments)


def describe_kernel(kernel):
    with TemporaryDirectory() as directory:
        (binary := Path(directory, "kernel.cubin")).write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary], text=True)
    registers, spilled_bytes = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return {
        "name": kernel.name,
        "arch": kernel.metadata.target.arch,
        "shared": kernel.metadata.shared,
        "registers": registers,
        "spilled_bytes": spilled_bytes,
        "tensor_cores": "mma.sync" in kernel.asm["ptx"],
        "prefetches": "cp.async" in kernel.asm["ptx"],
    }


def main(architectures):
    compiled, original_run = {}, triton.JITFunction.run

    def compile_only(self, *arguments, warmup, **options):
        kernel = original_run(self, *arguments, warmup=True, **options)
        compiled[kernel.hash] = kernel

    triton.JITFunction.run = compile_only
    for arch in architectures:
        driver = SimpleNamespace(
            get_current_device=lambda arch=arch: arch,  # Triton caches kernels per device.
            get_current_stream=lambda _: 0,
            get_current_target=lambda arch=arch: GPUTarget("cuda", arch, 32),
        )
        triton.runtime.driver.set_active(driver)
        for name, sizes, poolings in (
            ("paper", PAPER_SIZES, ["attention", "mean", "max"]),
            ("largest", MAX_SIZES, ["attention"]),
            ("smallest", MIN_SIZES, ["attention"]),
        ):
            launch_levels(sizes, poolings, with_inference=name == "paper")
            for kernel in compiled.values():
                print(json.dumps({"sizes": name, **describe_kernel(kernel)}))
            compiled.clear()


if __name__ == "__main__":
    main([int(arch) for arch in sys.argv[1:]])
