import numpy as np
import pytest
from networks import SHAPES, problem
from reference import Reference, bfloat16, parameters_of

from widedeep.kernels.tile import HAS_BFLOAT16
from widedeep.network.optimisers import Rules, new_moments
from widedeep.network.stepper import Stepper
from widedeep.network.weights import layer_views

PLAIN = Rules(layer_rate=0.02, l1=0.2, l2=0.1)
ADAM = PLAIN._replace(layer_rate=2e-3, adam=True, weight_decay=0.5, averaging=0.6, shrink=0.1)


def train(made, batch_size, lanes=1, rules=PLAIN, paired=False, orders=None):
    """Train `made` in place, and return the loss and the optimisers' state."""
    layout, weights, block, noise = made
    stepper, moments, loss, step = Stepper(layout, batch_size, lanes, paired), new_moments(weights), 0, 0
    for order in orders or epochs(block.rows):
        loss += stepper.run(weights, moments, rules, step, block, order, noise)
        step += -(-len(order) // batch_size)
    return loss, moments


def epochs(rows):
    return [np.random.default_rng(epoch).permutation(rows) for epoch in range(2)]


def assert_follows_reference(made, batch_size, lanes=1, rules=PLAIN):
    layout, weights, block, noise = made
    reference = Reference(layout, weights)
    expected = sum(reference.train(block, order, batch_size, rules, noise) for order in epochs(block.rows))
    loss, moments = train(made, batch_size, lanes, rules)
    assert loss == pytest.approx(expected, 1e-5)
    learned = parameters_of(layout, weights)
    for name, array in reference.parameters.items():
        np.testing.assert_allclose(learned[name], array, atol=5e-5, err_msg=name)
    assert ((learned["wide"] == 0) == (reference.parameters["wide"] == 0)).all()
    averaged = parameters_of(layout, weights._replace(layers=moments.layer_average))
    for name, array in reference.average.items() if rules.averaging else ():
        np.testing.assert_allclose(averaged[name], array, atol=5e-5, err_msg=f"average of {name}")


@pytest.mark.parametrize("shape", SHAPES)
def test_adagrad_steps_follow_the_reference(shape):
    assert_follows_reference(problem(rows=150, **SHAPES[shape]), 13)


@pytest.mark.parametrize("shape", SHAPES)
def test_adam_steps_with_noise_follow_the_reference(shape):
    assert_follows_reference(problem(rows=300, noisy=True, **SHAPES[shape]), 70, 2, ADAM)


@pytest.mark.parametrize(
    ("batch_size", "rows", "lanes"),
    [(1, 40, 1), (7, 50, 2), (129, 259, 1), (129, 388, 3), (300, 601, 1), (300, 610, 2), (300, 650, 8), (300, 5, 8)],
)
def test_any_batch_size_and_lane_count(batch_size, rows, lanes):
    assert_follows_reference(problem(rows=rows, extras=True, noisy=True), batch_size, lanes, PLAIN._replace(shrink=0.2))


def test_one_very_long_list_among_short_ones():
    made = problem(rows=300, extras=True)
    batch = made.block.batch
    batch.spans[17, 1] = batch.spans[250, 1] = 0, len(batch.items)
    batch.item_weights[:] /= 10
    assert_follows_reference(made, 128, 3)


@pytest.mark.skipif(not HAS_BFLOAT16, reason="needs bfloat16 instructions")
@pytest.mark.parametrize("shape", [name for name in SHAPES if "wide only" not in name])
@pytest.mark.parametrize(("batch_size", "lanes"), [(7, 1), (150, 1), (150, 3)])
def test_bfloat16_moves_each_weight_as_the_reference_does(shape, batch_size, lanes):
    made = problem(rows=150, noisy=True, **SHAPES[shape])
    # Each unit is firmly on or off, since rounding would flip one that is near zero.
    for layer, (_, biases) in enumerate(layer_views(made.layout, made.weights.layers)[:-1], 1):
        biases[:] = 3 * layer * (-1) ** np.arange(len(biases))
    # Small steps in proportion to the gradients, so that rounding is not amplified.
    rules = PLAIN._replace(layer_start=1e4, embedding_start=1e4, layer_rate=0.002, embedding_rate=0.2)
    reference, start = Reference(made.layout, made.weights, bfloat16), parameters_of(made.layout, made.weights)
    expected = reference.train(made.block, np.arange(150), batch_size, rules, made.noise)
    assert train(made, batch_size, lanes, rules, True, [np.arange(150)])[0] == pytest.approx(expected, 2e-3)
    for name, learned in parameters_of(made.layout, made.weights).items():
        wanted = reference.parameters[name]
        assert np.linalg.norm(learned - wanted) <= 0.03 * np.linalg.norm(wanted - start[name]) + 1e-6, name


@pytest.mark.parametrize("lanes", [1, 3])
def test_rows_that_no_batch_touches_do_not_move(lanes):
    made = problem(rows=300, extras=True, noisy=True)
    layout, weights = made.layout, made.weights
    embedded = [placed.row + placed.slot.size - 1 for placed in layout.embedded]
    wide = [placed.row + placed.slot.size - 1 for placed in layout.wide if placed.slot.kind != "number"]
    weights.wide[wide] = 0.25
    before = weights.embeddings.copy()
    _, moments = train(made, 100, lanes, ADAM)
    assert set(np.flatnonzero((weights.embeddings == before).all(1))) >= set(embedded)
    assert (weights.embeddings != before).mean() > 0.8
    assert (weights.wide[wide] == 0.25).all()
    assert not moments.ftrl[wide].any() and not moments.embedding_squares[embedded].any()


@pytest.mark.parametrize("lanes", [2, 8])
def test_runs_repeat_bit_for_bit(lanes):
    runs = [problem(rows=3000, extras=True, noisy=True) for _ in range(4)]
    for made in runs:
        train(made, 256, lanes, ADAM, HAS_BFLOAT16)
    assert len({b"".join(array.tobytes() for array in made.weights) for made in runs}) == 1


def test_a_step_does_not_depend_on_the_order_of_its_rows():
    runs = [problem(rows=200, extras=True, noisy=True) for _ in range(2)]
    for made, order in zip(runs, epochs(200), strict=True):
        train(made, 200, 2, orders=[order] * 3)
    for one, other in zip(runs[0].weights, runs[1].weights, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)
