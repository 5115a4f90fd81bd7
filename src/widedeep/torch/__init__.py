"""Wide & Deep as PyTorch modules: a trained model's network, and the textbook form."""

from widedeep.errors import needing

with needing("torch"):
    from widedeep.torch.network import WideAndDeep, from_model
    from widedeep.torch.rows import Rows, batches, labelled_batches
    from widedeep.torch.textbook import TextbookWideAndDeep

__all__ = ["Rows", "TextbookWideAndDeep", "WideAndDeep", "batches", "from_model", "labelled_batches"]
