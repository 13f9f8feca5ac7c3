"""The kernels as other machines compile them: at the other vector width, without x86 intrinsics, and with no cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import hf_han
from hf_han.kernels import simd

CHECK_SCRIPT = """
import sys, pytest
from llvmlite import binding
selection = "test_kernels_match or test_uninitialised_memory"
assert pytest.main(["-n0", sys.argv[1], "-qx", "--noconftest", "-p", "no:cacheprovider", "-k", selection]) == 0

from hf_han.kernels import simd
from hf_han.kernels.gru_backward import run_backward
from hf_han.kernels.gru_forward import run_forward
from hf_han.kernels.gru_inference import run_inference
assert simd.LANES == int(sys.argv[2]) and run_forward.stats.cache_path is None
binding.initialize_all_targets(), binding.initialize_all_asmprinters()
arm = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
for kernel in run_forward, run_backward, run_inference:
    module = binding.parse_assembly(next(iter(kernel.inspect_llvm().values())))
    assert "llvm.x86" not in str(module)
    module.triple, module.data_layout = arm.triple, str(arm.target_data)
    assert "fmla" in arm.emit_assembly(module)
"""


def test_other_vector_width_matches_reference_without_cache_and_compiles_for_arm(tmp_path):
    package, lane_count = tmp_path / "hf_han", 24 - simd.LANES
    for name in "core", "kernels", "model":
        shutil.copytree(
            Path(hf_han.__file__).parent / name, package / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    (package / "__init__.py").touch()
    simd_path = package / "kernels" / "simd.py"
    source = simd_path.read_text().replace("\nLANES = ", f"\nLANES = {lane_count}  # ")
    simd_path.write_text(source.replace("\n_IS_X86 = ", "\n_IS_X86 = False  # "))
    unwritable_path = simd_path.with_name("__pycache__")
    unwritable_path.touch()  # Unlike permissions, a regular file also stops root from creating the directory.
    environment = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(unwritable_path))
    environment["MALLOC_PERTURB_"] = "128"  # glibc then fills the kernels' own scratch memory with huge numbers.
    command = [sys.executable, "-c", CHECK_SCRIPT, Path(__file__).with_name("test_level.py"), str(lane_count)]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
