"""Reading table rows. As in the kernels, a *touch* adds `scale` times one table row to one slot of one row."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from widedeep.batch import Floats
from widedeep.network.layout import Placed
from widedeep.torch.rows import Rows


class Touches(NamedTuple):
    """Each is [touches]."""

    entries: Tensor  # the table's row
    scales: Tensor
    rows: Tensor  # the batch's row
    slots: Tensor


class Table(nn.Module):
    """Embeddings, wide weights or statistics: one `weight` for all the slots, which `names` lists in order."""

    weight: Tensor
    firsts: Tensor  # [slots]: where each one's entries start
    _ids: Tensor  # [3, slots of this kind]: index in the batch, first entry, slot
    _numbers: Tensor

    def __init__(self, places: list[Placed], weight: Floats, wide: bool = False, trained: bool = True) -> None:
        """A `wide` table sums a list's items, and has a bias in row 0. The others average the items."""
        super().__init__()
        self.names, self._wide = [placed.slot.name for placed in places], wide and bool(places)
        if trained:
            self.weight = nn.Parameter(torch.tensor(weight))
        else:
            self.register_buffer("weight", torch.tensor(weight))

        def of_kind(kind: str) -> list[tuple[int, int, int]]:
            return [(p.slot.index, p.row, slot) for slot, p in enumerate(places) if p.slot.kind == kind]

        self._lists = of_kind("list")
        indices = {"firsts": torch.tensor([placed.row for placed in places], dtype=torch.int64)}
        for kind in ("id", "number"):
            indices[f"_{kind}s"] = torch.tensor(of_kind(kind), dtype=torch.int64).reshape(-1, 3).T.contiguous()
        for name, tensor in indices.items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, rows: Rows) -> Tensor:
        """[rows, slots, width]. The bias, if there is one, is a last slot."""
        touches = self.touches(rows)
        return self.pool(self.weight.index_select(0, touches.entries), touches, len(rows.ids))

    def touches(self, rows: Rows) -> Touches:
        count = len(rows.ids)
        each, one = torch.arange(count, device=rows.ids.device)[:, None], rows.numbers.new_ones(1)
        indices, firsts, slots = self._ids
        parts = [(rows.ids.index_select(1, indices) + firsts, one, each, slots)]
        if self._numbers.shape[1]:
            indices, firsts, slots = self._numbers
            parts.append((firsts, rows.numbers.index_select(1, indices), each, slots))
        for index, first, slot in self._lists:
            ids, scales, owners = rows.lists[index]
            if not self._wide:
                scales = scales / scales.new_full((count,), 1e-30).index_add(0, owners, scales)[owners]
            parts.append((ids.long() + first, scales, owners, each.new_full((1,), slot)))
        if self._wide:
            parts.append((each.new_zeros(1), one, each, each.new_full((1,), len(self.names))))
        flat = [[tensor.flatten() for tensor in torch.broadcast_tensors(*part)] for part in parts]
        return Touches(*(torch.cat(tensors) if len(flat) > 1 else tensors[0] for tensors in zip(*flat, strict=True)))

    def pool(self, values: Tensor, touches: Touches, count: int) -> Tensor:
        """What `forward` gives for `count` rows, from the `values` [touches, width] of the touched entries."""
        slots, width = len(self.names) + self._wide, values.shape[1]
        if slots == self._ids.shape[1]:  # one touch for each slot, already in order
            return values.view(count, slots, width)
        places, scaled = touches.rows * slots + touches.slots, values * touches.scales[:, None]
        return values.new_zeros(count * slots, width).index_add(0, places, scaled).view(count, slots, width)

    def extra_repr(self) -> str:
        return f"{len(self.names)} slots, weight {list(self.weight.shape)}"
