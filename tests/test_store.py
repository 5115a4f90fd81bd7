import stat
import tracemalloc

import msgspec
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from widedeep import store
from widedeep.errors import WideDeepError


class Description(msgspec.Struct):
    name: str
    loss: float = 0.5


DESCRIPTION = Description('café "\\ 東京')
TENSORS = {
    "bytes": np.arange(5, dtype=np.uint8),
    "keys": np.array([2**64 - 1, 3], np.uint64),
    "transposed": np.arange(12, dtype=np.float32).reshape(3, 4).T,
    "scalar": np.array(2.5),
    "no rows": np.empty((0, 3), np.int32),
    "no columns": np.empty((3, 0), np.int16),
    "flags": np.array([True, False]),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "model.wd"
    store.write(path, DESCRIPTION, TENSORS)
    return path


def assert_same(tensors, expected):
    assert tensors.keys() == expected.keys()
    for name, tensor in tensors.items():
        np.testing.assert_array_equal(tensor, expected[name], strict=True)


def test_round_trip_gives_arrays_fit_for_kernels(saved):
    description, tensors = store.read(saved, Description)
    assert description == DESCRIPTION
    assert_same(tensors, TENSORS)
    for tensor in tensors.values():
        assert tensor.flags.writeable and tensor.flags.c_contiguous
        assert tensor.size == 0 or tensor.ctypes.data % 64 == 0


def test_the_safetensors_library_reads_the_file(saved):
    assert_same(safetensors.numpy.load_file(saved), TENSORS)


def test_the_same_input_gives_the_same_bytes(saved, tmp_path):
    store.write(tmp_path / "again.wd", DESCRIPTION, dict(reversed(TENSORS.items())), mode=0o600)
    assert (tmp_path / "again.wd").read_bytes() == saved.read_bytes()
    assert stat.S_IMODE((tmp_path / "again.wd").stat().st_mode) == 0o600


def test_writing_and_skipping_hold_no_copy(saved, tmp_path):
    tensors = {"state": np.ones((4000, 2000), np.float32), "small": np.arange(3)}
    tensors["strided"] = tensors["state"].T
    tracemalloc.start()
    store.write(tmp_path / "big.wd", DESCRIPTION, tensors)
    loaded = store.File(tmp_path / "big.wd", deferred=lambda name: name != "small").tensors
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tensors["state"].nbytes / 4
    assert list(loaded) == ["small"]
    assert_same(store.read(tmp_path / "big.wd", Description)[1], tensors)


def test_every_byte_is_checked_even_in_deferred_tensors(saved, tmp_path):
    whole, path = saved.read_bytes(), tmp_path / "damaged.wd"
    for place, byte in enumerate(whole):
        for damaged in (whole[:place], whole[:place] + bytes([byte ^ 1]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(WideDeepError, match=r"damaged\.wd"):
                store.File(path, deferred=lambda _: True)


@settings(max_examples=500)
@given(st.data())
def test_any_damage_is_a_clear_error(saved, data):
    whole, path = saved.read_bytes(), saved.with_name("damaged.wd")
    start = data.draw(st.integers(0, len(whole)))
    removed = data.draw(st.integers(0, 20))
    added = data.draw(st.binary(max_size=20) | st.text('0123456789-[]{}",:\\', max_size=20).map(str.encode))
    damaged = whole[:start] + added + whole[start + removed :]
    if damaged != whole:
        path.write_bytes(damaged)
        with pytest.raises(WideDeepError, match=r"damaged\.wd"):
            store.read(path, Description)


def test_foreign_missing_and_newer_files_are_named_as_such(tmp_path, monkeypatch):
    safetensors.numpy.save_file({"weights": np.ones(30)}, tmp_path / "foreign")
    monkeypatch.setattr(store, "FORMAT_VERSION", 99)
    store.write(tmp_path / "future", DESCRIPTION, {})
    monkeypatch.undo()
    for name, message in {"foreign": "not a widedeep", "future": "Upgrade", "absent": "No such", "": "direct"}.items():
        with pytest.raises(WideDeepError, match=message):
            store.read(tmp_path / name, Description)


def test_a_file_replaced_while_it_is_read_is_not_mixed(tmp_path):
    path = tmp_path / "model.wd"
    old = {"a": np.zeros(10**5), "b": np.zeros(10**5)}
    store.write(path, DESCRIPTION, old)

    def replace(_):
        store.write(path, Description("new"), {name: tensor + 1 for name, tensor in old.items()})
        return False

    file = store.File(path, deferred=replace)
    assert file.description(Description) == DESCRIPTION
    assert_same(file.tensors, old)


def test_a_deferred_tensor_is_read_alone_and_verified(saved, tmp_path):
    assert_same(store.File(saved, deferred=lambda _: True).rest, TENSORS)
    path, tensors = tmp_path / "model.wd", {"a": np.arange(10**5), "b": np.arange(10**5)}
    store.write(path, DESCRIPTION, tensors)
    rest, whole = store.File(path, deferred=lambda _: True).rest, path.read_bytes()
    for overwritten in (whole[:-1] + b"x", whole[:-1]):
        path.write_bytes(overwritten)
        np.testing.assert_array_equal(rest["a"], tensors["a"])
        with pytest.raises(WideDeepError, match="overwritten"):
            rest["b"]


def test_a_description_that_could_not_be_loaded_is_not_saved(tmp_path):
    with pytest.raises(msgspec.ValidationError):
        store.write(tmp_path / "model.wd", Description("a", float("nan")), {})
    assert not list(tmp_path.iterdir())


def test_reading_a_deferred_tensor_leaves_the_position_that_forked_processes_share(tmp_path):
    store.write(tmp_path / "m.wd", DESCRIPTION, TENSORS)
    rest = store.File(tmp_path / "m.wd", deferred=lambda _: True).rest
    position = rest.file.raw.seek(3)
    np.testing.assert_array_equal(rest["keys"], TENSORS["keys"])
    assert rest.file.raw.tell() == position
