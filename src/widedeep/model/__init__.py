"""A trained model: an encoder and weights. It scores, and knows nothing of training."""

from widedeep.model.model import Model, load, restore

__all__ = ["Model", "load", "restore"]
