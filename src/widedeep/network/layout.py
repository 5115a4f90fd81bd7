"""The one description of a network's inputs and sizes. Training, scoring, explaining and the exports all read it."""

from functools import cached_property
from itertools import accumulate, pairwise
from typing import Annotated, Literal, NamedTuple

import msgspec

from widedeep.config import Count, Task
from widedeep.kernels.vector import padded

Natural = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


class Slot(msgspec.Struct, frozen=True, omit_defaults=True):
    """One input, and the parts that it feeds.

    Kind "id" is column `index` of `Batch.ids`, "list" of `Batch.spans` and "number" of `Batch.numbers`.
    """

    name: str
    features: tuple[str, ...]  # what it is computed from
    kind: Literal["id", "list", "number"]
    index: Natural
    size: int = 1  # of its table, with the unknown id
    table: int = -1  # slots with the same table share embeddings
    wide: bool = False
    deep: bool = False  # through an embedding or, for a number, directly
    counted: bool = False  # its history statistics are deep inputs
    ramps: Natural = 0  # a number enters the deep part as this many ramps, or with 0 as itself


class Placed(NamedTuple):
    slot: Slot
    row: int  # its first row in the embeddings, the wide weights or the statistics
    column: int  # its first column in the deep part's input
    width: int


class Layer(NamedTuple):
    """A layer's weights, [inputs, units], then its biases, lie from `start` in one array. Both sizes are padded."""

    inputs: int
    units: int
    start: int

    @property
    def stop(self) -> int:
        return self.start + (self.inputs + 1) * self.units


class Layout(msgspec.Struct, frozen=True, dict=True):
    """logit = offset + wide + deep. The deep input is: embeddings, the pair term, numbers, statistics."""

    slots: tuple[Slot, ...]
    task: Task
    offset: tuple[float, ...]  # for each output, the logit of its prior
    hidden: tuple[Count, ...]
    embedding_dim: Count
    pair_term: bool = False  # the factorisation-machine vector ((sum e)^2 - sum e^2) / 2, over the number of slots
    statistics: Natural = 0  # for each counted slot

    def __post_init__(self) -> None:
        if not self.offset or (self.pair_term and not self.embedded) or bool(self.counted) != bool(self.statistics):
            raise ValueError("the layout contradicts itself")

    @property
    def outputs(self) -> int:
        return len(self.offset)

    @cached_property
    def wide(self) -> list[Placed]:
        """Row 0 of the wide weights is the bias."""
        slots = [slot for slot in self.slots if slot.wide]
        rows = accumulate((slot.size for slot in slots), initial=1)
        return [Placed(slot, row, 0, self.outputs) for slot, row in zip(slots, rows, strict=False)]

    @cached_property
    def embedded(self) -> list[Placed]:
        slots = [slot for slot in self.slots if slot.deep and slot.kind != "number"]
        sizes = {slot.table: slot.size for slot in slots}
        rows = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        dim = self.embedding_dim
        return [Placed(slot, rows[slot.table], place * dim, dim) for place, slot in enumerate(slots)]

    @property
    def pair_column(self) -> int:
        return len(self.embedded) * self.embedding_dim

    @property
    def learned_width(self) -> int:
        """The leading columns of the deep input, which come from embeddings and so need a gradient."""
        return self.pair_column + self.pair_term * self.embedding_dim

    @cached_property
    def numbers(self) -> list[Placed]:
        slots = [slot for slot in self.slots if slot.deep and slot.kind == "number"]
        widths = [max(slot.ramps, 1) for slot in slots]
        columns = accumulate(widths, initial=self.learned_width)
        return [Placed(slot, 0, *place) for slot, *place in zip(slots, columns, widths, strict=False)]

    @cached_property
    def counted(self) -> list[Placed]:
        slots = [slot for slot in self.slots if slot.counted]
        rows = accumulate((slot.size for slot in slots), initial=0)
        first = self.learned_width + sum(placed.width for placed in self.numbers)
        return [
            Placed(slot, row, first + place * self.statistics, self.statistics)
            for place, (slot, row) in enumerate(zip(slots, rows, strict=False))
        ]

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """Of the deep input, the hidden layers and the output; nothing where there is no deep part."""
        inputs = self.learned_width + sum(placed.width for placed in self.numbers + self.counted)
        return (inputs, *self.hidden, self.outputs) if inputs else ()

    @cached_property
    def layers(self) -> list[Layer]:
        layers: list[Layer] = []
        for inputs, units in pairwise(self.widths):
            layers.append(Layer(padded(inputs), padded(units), layers[-1].stop if layers else 0))
        return layers

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each array of `Weights`."""
        return {
            "embeddings": (_rows(self.embedded), self.embedding_dim),
            "wide": (max(_rows(self.wide), 1), self.outputs),
            "layers": (self.layers[-1].stop if self.layers else 0,),
            "statistics": (_rows(self.counted), self.statistics),
        }


def _rows(places: list[Placed]) -> int:
    return max((placed.row + placed.slot.size for placed in places), default=0)
