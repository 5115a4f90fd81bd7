"""The PyTorch engine. Without a GPU it runs on PyTorch's CPU device."""

import copy
import dataclasses
import subprocess
import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

from integrations.cases import CASES, NEW_ROWS, TRAINING_ROWS, options_of
from sklearn.metrics import roc_auc_score

import widedeep as wd
from widedeep.integrations import cuda
from widedeep.integrations.cuda import TorchEngine, engine
from widedeep.integrations.cuda.stepper import Stepper
from widedeep.training.engine import LocalEngine

GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


@pytest.fixture
def train_with(monkeypatch):
    """`wd.train`, on the engine that `make(layout, recipe)` gives."""

    def train(make, rows, **options):
        monkeypatch.setattr(cuda, "check_device", lambda device: None)
        monkeypatch.setattr(cuda, "TorchEngine", lambda layout, recipe, device: make(layout, recipe))
        return wd.train(rows, device="cuda", **options)

    return train


@pytest.fixture(params=["local", "cpu", GPU])
def train(request, train_with):
    """`wd.train` on each engine."""
    if request.param == "local":
        return wd.train
    return lambda rows, **options: train_with(lambda *plan: TorchEngine(*plan, request.param), rows, **options)


class Twins:
    """Runs both engines from the same state, `steps` at a time, and compares all that they write."""

    def __init__(self, layout, recipe, device, steps):
        self.engines = LocalEngine(layout, recipe, 1), TorchEngine(layout, recipe, device)
        self.rows, self.compared = steps * recipe.batch_size, 0

    def run(self, lessons, state, rules, advance):
        total = 0
        for lesson in lessons:
            for begin in range(0, len(lesson.order), self.rows):
                part, twin, counted = lesson._replace(order=lesson.order[begin:][: self.rows]), copy.deepcopy(state), []
                loss = self.engines[0].run([part], state, rules, advance)
                assert self.engines[1].run([part], twin, rules, counted.append) == pytest.approx(loss, rel=1e-5)
                assert (twin.position.steps, sum(counted)) == (state.position.steps, len(part.order))
                for name, array in state.arrays().items():
                    np.testing.assert_allclose(twin.arrays()[name], array, rtol=1e-3, atol=1e-4, err_msg=name)
                total, self.compared = total + loss, self.compared + 1
        return total


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize(("case", "steps"), [*((case, 1) for case in CASES), ("auto", 5), ("paper", 5)])
def test_the_engines_agree_step_by_step(case, steps, device, train_with, monkeypatch):
    monkeypatch.setattr(engine, "_ROWS_A_STRETCH", 150)
    made = []

    def make(layout, recipe):
        made.append(Twins(layout, recipe, device, steps))
        return made[-1]

    train_with(make, TRAINING_ROWS[:300], **options_of(case), precision="float32", batch_size=64)
    assert made[0].compared == 2 * 5 // steps


def test_a_step_never_reads_from_the_device(train_with):
    """Tensors on the meta device have no values: reading one, or a shape that depends on one, is an error."""
    steps = []

    class Shadowed(LocalEngine):
        def __init__(self, layout, recipe):
            super().__init__(layout, recipe, 1)
            self.layout, self.shadow = layout, TorchEngine(layout, recipe, "meta")

        def run(self, lessons, state, rules, advance):
            lessons, twin = list(lessons), copy.deepcopy(state)
            self.shadow._learn(Stepper(self.layout, twin, torch.device("meta"), False), lessons, twin, rules, advance)
            steps.append(twin.position.steps)
            return super().run(lessons, state, rules, advance)

    train_with(Shadowed, TRAINING_ROWS[:100], **options_of("auto"), batch_size=100)
    assert steps == [1, 2]


@pytest.mark.parametrize("preset", ["auto", "paper"])
def test_learns_and_stops_early(train, preset):
    model = train(
        TRAINING_ROWS, **options_of("auto") | {"preset": preset, "epochs": 30, "valid_fraction": 0.2}, batch_size=256
    )
    assert roc_auc_score(NEW_ROWS["clicked"], model.predict(NEW_ROWS)) > 0.85
    assert model.description.history[-1].epoch < 30


def test_learns_other_tasks(train):
    options = {"epochs": 5, "batch_size": 128}
    assert train(TRAINING_ROWS, **options_of("regression") | options).evaluate(NEW_ROWS)["rmse"] < 3
    assert train(TRAINING_ROWS, **options_of("multiclass") | options).evaluate(NEW_ROWS)["logloss"] < 0.9


def test_a_strong_l1_leaves_the_wide_part_at_zero(train):
    options = options_of("wide only") | {"batch_size": 256}
    models = (train(TRAINING_ROWS, **options, l1=l1) for l1 in (0, 20, 1e6))
    free, weak, strong = (np.count_nonzero(model.weights.wide[1:]) for model in models)  # row 0 is the fitted bias
    assert free / 10 > weak > strong == 0


def test_divergence_is_an_error(train):
    with pytest.raises(wd.WideDeepError, match="diverged"):
        train(TRAINING_ROWS, **options_of("regression"), learning_rate=1e6, batch_size=256)


def test_a_warm_start_goes_on_from_the_model(train):
    first = train(TRAINING_ROWS, **options_of("paper"), batch_size=128)
    second = train(NEW_ROWS[:20], warm_start=first, verbose=False)
    cold = train(NEW_ROWS[:20], **options_of("paper"))
    warm_gap, cold_gap = (
        np.abs(m.predict(TRAINING_ROWS) - first.predict(TRAINING_ROWS)).mean() for m in (second, cold)
    )
    assert 0 < warm_gap < cold_gap / 2


def test_bfloat16_is_near_float32(train_with):
    def scores(paired):
        def make(layout, recipe):
            return TorchEngine(layout, dataclasses.replace(recipe, paired=paired), "cpu")

        return train_with(make, TRAINING_ROWS, **options_of("auto"), batch_size=256).predict(NEW_ROWS)

    assert 1e-6 < np.abs(scores(True) - scores(False)).max() < 0.02


def test_the_saved_model_scores_without_pytorch(train_with, tmp_path):
    model = train_with(lambda *plan: TorchEngine(*plan, "cpu"), TRAINING_ROWS[:200], **options_of("auto"))
    model.save(tmp_path / "m.wd")
    NEW_ROWS.write_parquet(tmp_path / "new.parquet")
    script = "import sys; sys.modules['torch'] = None; import widedeep; "
    script += "print(widedeep.load('m.wd').predict('new.parquet').sum())"
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True).stdout
    assert float(printed) == pytest.approx(model.predict(NEW_ROWS).sum())


@pytest.mark.parametrize(
    ("built", "count", "device", "cause"),
    [(False, 0, "cuda", "without CUDA"), (True, 0, "cuda:0", "finds no GPU"), (True, 2, "cuda:2", "'cuda:1'")],
)
def test_a_missing_gpu_is_reported_before_the_data_is_read(built, count, device, cause, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    with pytest.raises(wd.WideDeepError, match=cause):
        wd.train("no such file.csv", label="y", device=device)


def test_a_full_gpu_names_the_options_to_lower(train_with, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Stepper, "step", fail)
    with pytest.raises(wd.WideDeepError, match="batch_size"):
        train_with(lambda *plan: TorchEngine(*plan, "cpu"), TRAINING_ROWS[:50], **options_of("paper"))
