"""The labels' overall rates."""

import numpy as np

from widedeep.batch import Targets
from widedeep.config import Task


class Priors:
    def __init__(self, task: Task, outputs: int) -> None:
        self._task = task
        self.sums = np.zeros((2, outputs))  # of the weighted labels, and of the weights

    def add(self, targets: Targets) -> "Priors":
        weights = targets.weights.astype(np.float64)
        if self._task == "multiclass":
            self.sums[0] += np.bincount(targets.labels[:, 0].astype(int), weights, self.sums.shape[1])
            self.sums[1] += weights.sum()
        else:
            self.sums[0] += (np.nan_to_num(targets.labels) * weights[:, None]).sum(0)
            self.sums[1] += (~np.isnan(targets.labels) * weights[:, None]).sum(0)
        return self

    def logits(self) -> tuple[float, ...]:
        """For each output, the logit that fits best with no features."""
        means = self.sums[0] / np.maximum(self.sums[1], 1e-300)
        if self._task != "regression":
            means = means.clip(1e-6, 1 - 1e-6)
            means = np.log(means / (1 - means) if self._task == "binary" else means)
        return tuple(means.tolist())
