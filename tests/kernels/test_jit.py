import subprocess
import sys

SCRIPT = """
import sys
from widedeep.features.keys import text_keys
from widedeep.kernels.jit import has_compiled

print(text_keys(["a"])[0], has_compiled(), "numba.np.arraymath" in sys.modules)
"""


def test_a_cached_kernel_loads_without_the_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    first, second = (subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split() for _ in range(2))
    assert first[1:] == ["True", "True"]
    assert second == [first[0], "False", "False"]
