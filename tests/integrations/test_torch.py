"""The PyTorch modules, against the kernels and against values worked by hand."""

import copy
import io

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

from integrations.cases import CASES, NEW_ROWS, trained

import widedeep as wd
from widedeep.batch import Block
from widedeep.features.targets import read_targets
from widedeep.network.optimisers import Rules, new_moments
from widedeep.network.stepper import Stepper
from widedeep.network.weights import layer_views
from widedeep.network.wiring import NO_NOISE
from widedeep.torch import TextbookWideAndDeep, batches, labelled_batches


@pytest.mark.parametrize("case", CASES)
def test_scores_match(case):
    model = trained(case)
    module = model.to_torch().requires_grad_(False)
    for rows, size in ((NEW_ROWS, 64), (NEW_ROWS[:4], 1), (NEW_ROWS.clear(2), 2)):
        scores = torch.cat([module.score(batch) for batch in batches(model, rows, size)])
        np.testing.assert_allclose(scores, model.predict(rows), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_autograd_gives_the_kernels_gradients(case):
    model, rows = trained(case), NEW_ROWS[:100]
    module, layout = model.to_torch(), model.description.layout
    ((batch, labels, weights),) = labelled_batches(model, rows)
    loss = module.loss(module(batch), labels, weights)
    loss.backward()

    # Under these rules an AdaGrad step is the gradient itself, and so is FTRL's z.
    rules = Rules(wide_rate=1e12, embedding_rate=1e8, embedding_start=1e16, layer_rate=1e8, layer_start=1e16)
    stepped = copy.deepcopy(model.weights)
    moments, targets = new_moments(stepped), read_targets(rows, model.description.labels, model.options, 0)
    block = Block(model.encoder.encode(model.parser.frame(rows)), targets)
    their_loss = Stepper(layout, 100, 1, False).run(stepped, moments, rules, 0, block, np.arange(100), NO_NOISE)

    expected = {"embeddings.weight": model.weights.embeddings - stepped.embeddings, "wide.weight": moments.ftrl[:, ::2]}
    for depth, (matrix, biases) in enumerate(layer_views(layout, model.weights.layers - stepped.layers)):
        expected |= {f"layers.{depth}.weight": matrix.T, f"layers.{depth}.bias": biases}
    assert loss.item() == pytest.approx(their_loss, rel=1e-5)
    assert expected.keys() == dict(module.named_parameters()).keys()
    for name, parameter in module.named_parameters():
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        np.testing.assert_allclose(gradient, expected[name], rtol=1e-4, atol=1e-4, err_msg=name)


def test_it_is_an_ordinary_module_with_weights_of_its_own():
    model = trained("auto")
    before, random = model.predict(NEW_ROWS), torch.get_rng_state()
    module, (batch, *targets) = model.to_torch(), next(labelled_batches(model, NEW_ROWS))
    assert torch.equal(random, torch.get_rng_state())
    optimiser, first = torch.optim.Adam(module.parameters(), 0.01), module.loss(module(batch), *targets)
    for _ in range(10):
        optimiser.zero_grad()
        module.loss(module(batch), *targets).backward()
        optimiser.step()
    assert module.loss(module(batch), *targets) < 0.9 * first
    np.testing.assert_array_equal(model.predict(NEW_ROWS), before)

    saved, other = io.BytesIO(), model.to_torch()
    torch.save(module.state_dict(), saved)
    other.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
    assert torch.equal(other(batch), module(batch))
    torch.testing.assert_close(copy.deepcopy(module).double()(batch).float(), module(batch))


def test_labels_stay_with_their_rows():
    found = list(labelled_batches(trained("auto"), NEW_ROWS, 128))
    assert [len(rows.ids) for rows, _, _ in found] == [128, 128, 44]
    np.testing.assert_array_equal(torch.cat([labels[:, 0] for _, labels, _ in found]), NEW_ROWS["clicked"])
    np.testing.assert_allclose(torch.cat([weights for _, _, weights in found]), NEW_ROWS["worth"], rtol=1e-6)
    assert not list(batches(trained("auto"), NEW_ROWS[:0]))
    with pytest.raises(wd.WideDeepError, match="batch_size"):
        next(batches(trained("auto"), NEW_ROWS, 0))


def test_textbook_by_hand():
    module = TextbookWideAndDeep(3, 1, [2], cross_feature_indices=[(0, 2)], hidden_units=[2], embedding_dim=1)
    weights = {
        "wide.weight": [[1, 0, 0, 10]],
        "wide.bias": [0.5],
        "embeddings.0.weight": [[100], [3]],
        "deep.0.weight": [[1, 2], [-1, -1]],
        "deep.0.bias": [0, 1],
        "output.weight": [[2, 0.5, 7]],
        "output.bias": [-1],
    }
    module.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    logit = module(torch.tensor([[2.0, 5.0, 3.0]]), torch.tensor([[4.0]]), torch.tensor([[1]]))
    # wide: 2 + 10 * 2 * 3 + 0.5 = 62.5; hidden: relu(4 + 6) = 10 and relu(1 - 7) = 0
    assert logit.tolist() == [[2 * 62.5 + 0.5 * 10 - 1]]


@pytest.mark.parametrize("crosses", [None, [], [(0, 1), (1, 1)]])
@pytest.mark.parametrize(("rows", "deep", "categories"), [(1, 3, [5, 4]), (7, 0, [5]), (7, 3, [])])
def test_textbook_shapes(crosses, rows, deep, categories):
    module = TextbookWideAndDeep(2, deep, categories, crosses, hidden_units=[8, 4], embedding_dim=3)
    logits = module(torch.rand(rows, 2), torch.rand(rows, deep), torch.ones(rows, len(categories), dtype=torch.int64))
    logits.sum().backward()
    assert logits.shape == (rows, 1)
    assert all(parameter.grad is not None for parameter in module.parameters())


def test_textbook_mistakes():
    for pair in ((0, 2), (0,), (-1, 0)):
        with pytest.raises(wd.WideDeepError, match="cross_feature_indices"):
            TextbookWideAndDeep(2, 1, [3], [pair])
    with pytest.raises(wd.WideDeepError, match="`categories` has the shape"):
        TextbookWideAndDeep(2, 1, [3])(torch.ones(4, 2), torch.ones(4, 1), torch.ones(4, 2, dtype=torch.int64))
