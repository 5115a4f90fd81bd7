"""Everything that training changes. A run goes on from a copy of it exactly as from the original."""

from dataclasses import dataclass, field

import msgspec
import numpy as np

from widedeep.model.description import Check
from widedeep.network.layout import Layout
from widedeep.network.optimisers import Moments, new_moments
from widedeep.network.weights import Weights, layer_views


class Position(msgspec.Struct):
    """A *leg* is the stretch of an epoch between two validations."""

    stage: int = 0
    legs: int = 0  # done in this stage
    steps: int = 0
    scale: float = 1.0  # of the deep part's rates
    best_legs: int = 0
    best_steps: int = 0
    best_scale: float = 1.0
    best_loss: float | None = None
    history: list[Check] = []


@dataclass
class State:
    weights: Weights
    moments: Moments
    position: Position = field(default_factory=Position)
    best: dict[str, np.ndarray] = field(default_factory=dict)  # `arrays()` at the best check

    @classmethod
    def start(cls, weights: Weights) -> "State":
        return cls(weights, new_moments(weights))

    def arrays(self) -> dict[str, np.ndarray]:
        """What steps write to."""
        arrays = self.weights._asdict() | self.moments._asdict()
        del arrays["statistics"]
        return arrays

    def copy_from(self, arrays: dict[str, np.ndarray]) -> None:
        for name, array in arrays.items():
            self.arrays()[name][:] = array

    def add_to_bias(self, layout: Layout, shift: np.ndarray) -> None:
        if not layout.layers:
            self.weights.wide[0] += shift
        for layers in (self.weights.layers, self.moments.layer_average) if layout.layers else ():
            layer_views(layout, layers)[-1][1][:] += shift

    def keep_as_best(self, loss: float) -> None:
        position = self.position
        position.best_loss, position.best_legs, position.best_steps = loss, position.legs, position.steps
        position.best_scale = position.scale
        self.best = self.best or {name: np.empty_like(array) for name, array in self.arrays().items()}
        for name, array in self.arrays().items():
            self.best[name][:] = array

    def return_to_best(self) -> None:
        self.copy_from(self.best)
        self.position.steps, self.position.scale, self.best = self.position.best_steps, self.position.best_scale, {}
