"""The kernels' random draws, bit for bit. PyTorch's signed integers wrap as unsigned ones do."""

import torch
from torch import Tensor

from widedeep.batch import UNKNOWN
from widedeep.kernels.hashing import GOLDEN, MIX_FACTORS
from widedeep.torch.tables import Table, Touches

_GOLDEN, _FIRST_FACTOR, _SECOND_FACTOR = (int(factor.view("int64")) for factor in (GOLDEN, *MIX_FACTORS))


def hide_rare(table: Table, touches: Touches, seeds: Tensor, rarity: Tensor) -> Touches:
    """The touches, with each id unknown by the chance that `rarity` gives it."""
    columns = touches.slots * table.weight.shape[1]
    draws = _shifted(combine(seeds[touches.rows], columns << 32 | touches.entries), 11).double() * 2.0**-53
    hidden = draws < rarity[touches.entries]
    return touches._replace(entries=torch.where(hidden, table.firsts[touches.slots] + UNKNOWN, touches.entries))


def combine(first: Tensor, second: Tensor) -> Tensor:
    """`hashing.combine`."""
    bits = (first + 1) * _GOLDEN + second
    bits = (bits ^ _shifted(bits, 30)) * _FIRST_FACTOR
    bits = (bits ^ _shifted(bits, 27)) * _SECOND_FACTOR
    return bits ^ _shifted(bits, 31)


def _shifted(bits: Tensor, count: int) -> Tensor:
    """Shifted right, with zeros in place of the sign."""
    return (bits >> count) & ((1 << (64 - count)) - 1)
