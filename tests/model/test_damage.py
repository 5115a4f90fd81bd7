"""A file that was altered, and given a checksum to match, must be refused or still score: kernels check no bounds."""

import copy

import msgspec
import numpy as np
import polars as pl
import pytest
from logs import clicks, fit

import widedeep as wd
from widedeep import store
from widedeep.model.description import Description


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path, log = tmp_path_factory.mktemp("damage") / "m.wd", clicks(200)
    log = log.with_columns(v=pl.concat_list("age", -pl.col("age") / 7), slot=pl.int_range(200) % 3 + 0.5)
    items = pl.DataFrame({"app": ["a0", "a1"], "price": [1.5, 2.5]})
    options = {"crosses": [["tags", "app"], ["age", "city"]], "numeric_crosses": [["age", "price"]], "epochs": 1}
    fit(log, item="app", item_table=items, training_only=["slot", "city"], **options).save(path)
    return *store.read(path, dict), log[:20]


def outcome(path, description, tensors, rows):
    """What is wrong with the way that this file is treated, if anything."""
    store.write(path, description, tensors)
    try:
        model = wd.load(path)
        scores = model.predict(rows), model.predict(rows.to_dicts())
        model.describe(), model.vocabularies()
    except wd.WideDeepError:
        return None
    except Exception as error:
        return repr(error)[:150]
    return None if all(np.isfinite(each).all() and len(each) == len(rows) for each in scores) else "bad scores"


def places(node, path=()):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield (*path, key), child
        yield from places(child, (*path, key))


def variants(value):
    match value:
        case bool():
            return [not value]
        case int():
            return [-1, value + 1, 2**20]
        case float():
            return [1e300, -1.0]
        case str():
            return {"id": ["list", "number"], "list": ["id", "number"], "number": ["id", "category"]}.get(
                value, ["age"]
            )
        case list():
            return [[], value[::-1], value + value[:1], value[1:]]
    return [{}]


def test_any_change_to_the_description(saved, tmp_path):
    description, tensors, rows = saved
    assert msgspec.convert(description, Description) and not outcome(tmp_path / "m.wd", description, tensors, rows)
    faults = {}
    for path, value in places(description):
        if path[0] in ("history", "options", "columns") or (path[1:2] == ("slots",) and path[2:] and path[2] % 3):
            continue
        for variant in variants(value):
            node = altered = copy.deepcopy(description)
            for key in path[:-1]:
                node = node[key]
            node[path[-1]] = variant
            if fault := outcome(tmp_path / "m.wd", altered, tensors, rows):
                faults[f"{path} = {variant}"[:120]] = fault
    assert not faults, "\n".join(f"{change}: {fault}" for change, fault in faults.items())


def extreme(array):
    return np.full_like(array, np.nan if array.dtype.kind == "f" else np.iinfo(array.dtype).max)


CHANGES = {
    "removed": lambda array: None,
    "empty": lambda array: array[:0],
    "shorter": lambda array: array[:-1],
    "longer": lambda array: np.concatenate([array, array]),
    "another type": lambda array: np.zeros(array.shape, np.int16),
    "another rank": lambda array: array[None],
    "reversed": lambda array: array[::-1],
    "zeros": np.zeros_like,
    "extreme": extreme,
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_to_a_tensor(change, saved, tmp_path):
    description, tensors, rows = saved
    faults = {}
    for name, array in tensors.items():
        if name.startswith("training/") or name.endswith(("/1", "/2", "/3")):  # one or two of each kind are enough
            continue
        altered = {n: a for n, a in (tensors | {name: CHANGES[change](array)}).items() if a is not None}
        if fault := outcome(tmp_path / "m.wd", description, altered, rows):
            faults[name] = fault
    assert not faults, "\n".join(f"{name}: {fault}" for name, fault in faults.items())


def test_a_held_id_must_belong_to_a_category(saved, tmp_path):
    description, tensors, _ = copy.deepcopy(saved)
    description["encoding"]["held"] = {"tags": 6}
    store.write(tmp_path / "m.wd", description, tensors)
    with pytest.raises(wd.WideDeepError, match="damaged"):
        wd.load(tmp_path / "m.wd")
