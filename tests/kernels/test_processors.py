"""The portable vector path, compiled for processors with fewer features than this one."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding

TESTS = Path(__file__).parents[1]
CHECKS = """
from kernels import test_tile
from network import test_scorer, test_stepper
from widedeep.kernels import tile

assert not tile.HAS_BFLOAT16 and not tile.WIDE_REGISTERS
test_tile.test_product_matches_numpy_and_writes_nothing_else(24, 6, 112, True, True, False)
for shape in ("paper", "dim 1", "dim 20", "37 classes"):
    test_stepper.test_adam_steps_with_noise_follow_the_reference(shape)
    test_scorer.test_shared_features_give_the_same_logits(shape, False, 1e-5)
"""


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="needs an x86 processor")
@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx2,+fma"), ("generic", "")])
def test_other_processors_follow_the_reference(name, features, cache):
    if features and not binding.get_host_cpu_features().get("avx2"):
        pytest.skip("needs AVX2")
    # Without NUMBA_CPU_FEATURES, Numba would use this processor's features under the other one's name.
    settings = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(cache.mkdir(name))}
    ran = subprocess.run(
        [sys.executable, "-c", CHECKS], cwd=TESTS, env=os.environ | settings, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr[-3000:]
