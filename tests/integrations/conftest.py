import pytest
import torch


@pytest.fixture(autouse=True)
def one_torch_thread():
    """These tensors are tiny, and PyTorch's threads spin for a long time on a busy machine."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
