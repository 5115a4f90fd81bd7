import numpy as np
import pytest
from networks import SHAPES, scoring_problem
from reference import Reference


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("noisy", [False, True])
def test_gradients_agree_with_finite_differences(shape, noisy):
    layout, weights, block, noise = scoring_problem(rows=9, noisy=noisy, **SHAPES[shape])
    reference, rows, random = Reference(layout, weights), np.arange(9), np.random.default_rng(0)
    gradients = reference.gradients(block, rows, noise)[1]
    assert gradients.keys() == reference.parameters.keys()
    for name, start in list(reference.parameters.items()):
        direction, losses = random.standard_normal(start.shape), []
        for step in (1e-7, -1e-7):
            reference.parameters[name] = start + step * direction
            losses.append(reference.gradients(block, rows, noise)[0])
        reference.parameters[name] = start
        assert (losses[0] - losses[1]) / 2e-7 == pytest.approx((gradients[name] * direction).sum(), 1e-5, 1e-6), name
