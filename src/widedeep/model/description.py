"""Everything about a model that is not an array: the JSON part of its file."""

import msgspec

from widedeep.config import Options
from widedeep.features.encoding import Encoding
from widedeep.features.labels import Labels
from widedeep.network.layout import Layout


class Check(msgspec.Struct, omit_defaults=True):
    """One point of the learning curve. `rows` and `train_loss` cover the stretch since the point before."""

    epoch: float
    rows: int
    train_loss: float
    valid_loss: float | None = None
    valid_auc: float | None = None
    seconds: float | None = None  # never saved, so that the same run gives the same file

    def describe(self) -> str:
        figures = {"training loss": self.train_loss, "validation loss": self.valid_loss, "AUC": self.valid_auc}
        return f"epoch {self.epoch:.3g}, " + ", ".join(f"{k} {v:.4f}" for k, v in figures.items() if v is not None)


class Description(msgspec.Struct, frozen=True, omit_defaults=True):
    options: Options
    columns: tuple[str, ...]  # of the training data, in order: they tell a scoring file's header from its rows
    labels: Labels
    encoding: Encoding
    layout: Layout
    side_tables: int  # how many the file holds
    rows: int
    steps: int
    history: tuple[Check, ...]
