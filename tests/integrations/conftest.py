import sys

import pytest


@pytest.fixture(autouse=True)
def one_torch_thread():
    """These tensors are tiny, and PyTorch's threads spin for a long time on a busy machine."""
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
