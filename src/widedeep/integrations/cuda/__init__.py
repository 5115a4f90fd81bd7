"""Training on a GPU: another engine under the one training loop, built on the PyTorch module."""

from widedeep.errors import WideDeepError, needing

with needing("torch"):
    import torch

    from widedeep.integrations.cuda.engine import TorchEngine

__all__ = ["TorchEngine", "check_device"]


def check_device(device: str) -> None:
    """Refuse a GPU that is not there."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if int(device.partition(":")[2] or 0) < count:
        return
    if count:
        cause = f"the last GPU here is 'cuda:{count - 1}'. Choose one up to that"
    elif torch.backends.cuda.is_built():
        cause = "PyTorch finds no GPU. Check the driver and CUDA_VISIBLE_DEVICES"
    else:
        cause = f"PyTorch {torch.__version__} was built without CUDA, so it can use no GPU. Install a CUDA build"
    raise WideDeepError(f"`device` is {device!r}, but {cause}, or leave `device` out to train on the processor.")
