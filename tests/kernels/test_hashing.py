import numpy as np
import pytest
import reference

from widedeep.kernels.hashing import draws, salt


def test_the_reference_hash_is_splitmix64():
    assert reference.combine(0, 0) == 0xE220A8397B1DCDAF  # the generator's first output from seed 0


def test_draws_are_the_hash_of_seed_and_value():
    values = [0, 1, 2**63, 2**64 - 1]
    expected = [(reference.combine(salt(3, 4), value) >> 11) / 2**53 for value in values]
    assert draws(np.array(values, np.uint64), 3, 4).tolist() == expected


def test_draws_are_uniform_and_unrelated_between_seeds_and_neighbours():
    one, other = (draws(np.arange(100_000), 0, stream) for stream in (1, 2))
    assert np.histogram(one, 10, (0, 1))[0] == pytest.approx(10_000, abs=400)
    assert abs(np.corrcoef([one, other, np.roll(one, 1)])[0, 1:]).max() < 0.015
