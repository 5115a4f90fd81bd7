"""The engine: it moves the state to the device, feeds it rows, and brings the state back."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from widedeep.errors import WideDeepError
from widedeep.integrations.cuda.stepper import Extras, Steady, Stepper
from widedeep.kernels.threads import map_ahead
from widedeep.network.layout import Layout
from widedeep.network.optimisers import Rules
from widedeep.torch.rows import Stretch
from widedeep.training.engine import Lesson
from widedeep.training.recipe import Recipe
from widedeep.training.state import State

_ROWS_A_STRETCH = 1 << 17
_STAGING_THREADS = 3


class _Staged(NamedTuple):
    """Rows in the order to learn them, in memory that the device can copy from while the host goes on."""

    lesson: Lesson
    stretch: Stretch
    extras: Extras


class TorchEngine:
    """A `training.engine.Engine` on any PyTorch device."""

    def __init__(self, layout: Layout, recipe: Recipe, device: str) -> None:
        self._layout, self._batch_size, self._device = layout, recipe.batch_size, torch.device(device)
        self._on_gpu = self._device.type == "cuda"
        has_bfloat16 = not self._on_gpu or torch.cuda.get_device_capability(self._device) >= (8, 0)
        self._paired = recipe.paired and has_bfloat16

    def run(self, lessons: Iterable[Lesson], state: State, rules: Rules, advance: Callable[[int], None]) -> float:
        try:
            stepper = Stepper(self._layout, state, self._device, self._paired)
            self._learn(stepper, lessons, state, rules, advance)
        except torch.OutOfMemoryError:
            raise WideDeepError(
                f"The GPU {self._device} ran out of memory. Lower `batch_size`, `max_entries` or `embedding_dim`."
            ) from None
        for name, array in state.arrays().items():
            torch.from_numpy(array).copy_(stepper.arrays[name])
        return stepper.loss.item()

    def _learn(
        self, stepper: Stepper, lessons: Iterable[Lesson], state: State, rules: Rules, advance: Callable[[int], None]
    ) -> None:
        sources: tuple[np.ndarray, ...] = ()
        for lesson, stretch, extras in map_ahead(self._stage, self._cut(lessons), _STAGING_THREADS):
            arrays = lesson.statistics, lesson.noise.rarity
            if list(map(id, arrays)) != list(map(id, sources)):  # a run's lessons usually share these
                statistics, rarity = (torch.from_numpy(array).to(self._device) for array in arrays)
                sources, steady = arrays, Steady(statistics, rarity, lesson.noise.fold_count)
            extras = Extras(*(tensor.to(self._device, non_blocking=True) for tensor in extras))
            for place, rows in stretch._replace(rows=stretch.rows.to(self._device, non_blocking=True)).batches():
                stepper.step(rows, Extras(*(tensor[place] for tensor in extras)), steady, state.position.steps, rules)
                state.position.steps += 1
            advance(len(lesson.order))

    def _cut(self, lessons: Iterable[Lesson]) -> Iterator[Lesson]:
        rows = max(_ROWS_A_STRETCH // self._batch_size, 1) * self._batch_size
        for lesson in lessons:
            for begin in range(0, len(lesson.order), rows):
                yield lesson.part(begin, begin + rows)

    def _stage(self, lesson: Lesson) -> _Staged:
        (batch, targets), order, noise = lesson.block, lesson.order, lesson.noise
        stretch = Stretch.of(batch.take(order), self._batch_size)
        arrays = targets.labels, targets.weights, noise.seeds.view(np.int64), noise.folds
        extras = (torch.from_numpy(array.take(order, 0) if len(array) else array) for array in arrays)
        return _Staged(lesson, stretch._replace(rows=stretch.rows.map(self._pin)), Extras(*map(self._pin, extras)))

    def _pin(self, tensor: Tensor) -> Tensor:
        if not self._on_gpu:
            return tensor
        with torch.cuda.device(self._device):  # a new thread starts on the first GPU, whichever is in use
            return tensor.pin_memory()
