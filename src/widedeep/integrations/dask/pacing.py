"""How long workers learn between merges, and how fast."""

import math

from widedeep.network.optimisers import Rules

FEWEST_STEPS, MOST_STEPS = 2, 1024
_GROWTH, _YOUTH, _ROUNDS_AN_EPOCH = 0.2, 4000, 64
_WARM_UP, _MOST_WORKERS_TRIED = 50, 16


def round_steps(steps: int, epoch: int) -> int:
    """The length of a round after this many steps, where a worker takes `epoch` steps to see all its rows.

    Young weights move fast and workers soon disagree, so a round is a share of the steps before it. With few rows the
    share starts smaller: embeddings and layers have little time to learn from each other, and do so only at merges.

    >>> [round_steps(steps, epoch=100) for steps in (0, 400, 4000, 40_000)]
    [2, 8, 800, 1024]
    """
    longest = max(epoch / _ROUNDS_AN_EPOCH, _GROWTH * steps * steps / _YOUTH)
    return max(int(min(_GROWTH * steps, longest, MOST_STEPS)), FEWEST_STEPS)


def worker_rules(rules: Rules, workers: int, steps: int) -> Rules:
    """Averaging leaves the layers one step for every `workers` batches, so each step must be longer.

    AdaGrad's factor rises slowly enough that no later step is longer than one machine's at the end of the warm-up.
    Adam's steps do not shrink, so it takes the square root, as for a larger batch, up to the most that was measured.
    """
    factor = math.sqrt(min(workers, _MOST_WORKERS_TRIED)) if rules.adam else min(workers, 1 + steps / _WARM_UP)
    return rules._replace(layer_rate=factor * rules.layer_rate)
