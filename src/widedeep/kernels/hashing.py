"""64-bit mixing, for stable keys and for randomness that depends on no order of work.

Saved models hold keys made with these functions, so they must never change.
"""

import numpy as np
from numba import uint64

from widedeep.batch import Keys
from widedeep.kernels.jit import inline, kernel

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
MIX_FACTORS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@inline
def mix(value: int) -> int:
    """The SplitMix64 finaliser: a bijection in which every input bit reaches every output bit."""
    bits = uint64(value)
    bits = (bits ^ bits >> uint64(30)) * MIX_FACTORS[0]
    bits = (bits ^ bits >> uint64(27)) * MIX_FACTORS[1]
    return bits ^ bits >> uint64(31)


@inline
def combine(first: int, second: int) -> int:
    """The key of an ordered pair."""
    return mix((uint64(first) + uint64(1)) * GOLDEN + uint64(second))


@inline
def uniform(bits: int) -> float:
    """A hash as a number in [0, 1)."""
    return np.int64(uint64(bits) >> uint64(11)) * 2.0**-53


def draws(values: np.ndarray, *seeds: int) -> np.ndarray:
    """For each 64-bit integer, a number in [0, 1) that depends only on it and the seeds."""
    out = np.empty(len(values))
    _draw(np.ascontiguousarray(values).view(np.uint64), salt(*seeds), out)
    return out


def salt(*seeds: int) -> np.uint64:
    return np.random.SeedSequence(seeds).generate_state(1, np.uint64)[0]


@kernel
def _draw(values: Keys, seed: int, out: np.ndarray) -> None:
    for index in range(len(values)):
        out[index] = uniform(combine(seed, values[index]))
