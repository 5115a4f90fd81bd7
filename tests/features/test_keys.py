import datetime as dt
from decimal import Decimal
from unicodedata import normalize
from uuid import UUID

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from widedeep.errors import WideDeepError
from widedeep.features import key_kernels
from widedeep.features.keys import MISSING, canonical_texts, text_keys

BITS = 2**64 - 1
TEXTS = st.text() | st.text("01279.- \0\tenNatruTE", max_size=24) | st.integers(-(2**65), 2**65).map(str)
TEXTS |= st.text("0123456789/:°", max_size=9)  # the neighbours of digits, round the length of one word
TEXTS |= st.sampled_from(["TRUE", " False", "NaN", "-0", "-0.0", "1.", f"{2**63}.0", str(2**63 - 1), str(-(2**63))])


def key(value, dtype=None):
    """A value's key, which must be the same from a frame and from a request."""
    (from_frame,) = text_keys(pl.Series([value], dtype=dtype))
    assert text_keys([value])[0] == from_frame
    return from_frame


def mix(bits):
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & BITS
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & BITS
    return bits ^ bits >> 31


def plain_key(text):
    """The definition, for canonical text. Saved models depend on it."""
    if text is None:
        return 0x6D697373696E6721
    if text.removeprefix("-").isdecimal() and str(int(text)) == text and -(2**63) <= int(text) < 2**63:
        return mix(int(text) + 0x243F6A8885A308D3 & BITS) or 1
    data = text.encode().replace(b"\0", b"\xc0\x80")
    state = mix(len(data))
    for start in range(0, len(data), 8):
        state = mix((state + 1) * 0x9E3779B97F4A7C15 + int.from_bytes(data[start : start + 8], "little") & BITS)
    return state or 1


@pytest.mark.parametrize(
    "spellings",
    [
        [1024, 1024.0, "1024", " 1024 ", "1024.0", "1024.00", Decimal("1024.0"), np.int32(1024), b"1024"],
        [-5, -5.0, "-5", "-5.0"],
        [0, -0.0, "0", "-0.0"],
        [2**64 - 1, str(2**64 - 1)],
        [1.5, "1.5", np.float32(1.5)],
        [True, "true", "True", "TRUE"],
        [False, "false", "FALSE"],
        [dt.date(2024, 1, 31), "2024-01-31"],
        [dt.datetime(2024, 1, 31, 8), "2024-01-31 08:00:00", dt.datetime.fromisoformat("2024-01-31 09:00+01:00")],
        [dt.datetime(2024, 1, 31, 8, 0, 0, 500), "2024-01-31 08:00:00.000500"],
        ["\u00c5", "A\u030a", "\u212b"],
        ["\u1ec7\0", "e\u0323\u0302\0", "e\u0302\u0323\0"],
        [UUID(int=7**40).bytes, str(UUID(int=7**40))],
        [b"sixteen letters!", "sixteen letters!"],
    ],
)
def test_one_id_has_one_key(spellings):
    assert len({key(value) for value in spellings}) == 1


def test_different_ids_have_different_keys():
    ids = ["007", "7", "07", "+7", "7.", "7.5", 2**53, 2**53 + 1, "1" * 20, "1" * 19 + "2", "1e345678", "1e345679"]
    ids += [2**63, -(2**63), 2**64, "a", "A", "a\0", "\0a", "true", 1, float("inf"), None]
    assert len({key(value) for value in ids}) == len(ids)


def test_every_kind_of_nothing_is_one_value():
    assert {key(None), key(float("nan")), key(""), key("  "), key(None, pl.Int64), key(None, pl.String)} == {MISSING}
    assert text_keys(pl.Series([7, None, 8])).tolist() == [key(7), MISSING, key(8)]


@pytest.mark.parametrize("dtype", [pl.UInt8, pl.UInt64, pl.Int128, pl.Float32, pl.String, pl.Decimal(9, 2)])
def test_the_type_does_not_matter(dtype):
    assert text_keys(pl.Series([7, None, 200]).cast(dtype)).tolist() == [key(7), MISSING, key(200)]
    assert len(text_keys(pl.Series([], dtype=dtype))) == 0


def test_categoricals_and_objects_are_keyed_by_value():
    for series in (pl.Series(["7", "a"], dtype=pl.Categorical), pl.Series([7, "a"], dtype=pl.Object)):
        assert text_keys(series).tolist() == [key(7), key("a")]


def test_the_integer_that_would_mix_to_zero_does_not():
    assert key(-0x243F6A8885A308D3) == 1


@settings(max_examples=300)
@given(st.lists(TEXTS | st.none(), max_size=8))
def test_keys_follow_their_definition(values):
    series = pl.Series(values, dtype=pl.String)
    texts = canonical_texts(series)
    expected = [plain_key(text) for text in texts]
    assert text_keys(series).tolist() == text_keys(values).tolist() == text_keys(texts).tolist() == expected


@given(st.lists(st.floats() | st.none(), max_size=8), st.sampled_from([pl.Float32, pl.Float64]))
def test_a_float_has_the_key_of_its_text(values, dtype):
    series = pl.Series(values, dtype=pl.Float64).cast(dtype)
    assert text_keys(series).tolist() == [plain_key(text) for text in canonical_texts(series)]


@given(st.lists(st.text("ae\u0301\u0323\u00e9\u1112\u1161\u11ab\u304b\u3099\u212a", min_size=1), max_size=8))
def test_text_is_keyed_in_nfc(values):
    expected = [plain_key(normalize("NFC", value)) for value in values]
    assert text_keys(pl.Series(values * 2, dtype=pl.String)).tolist() == text_keys(values * 2).tolist() == expected * 2


def test_similar_texts_do_not_collide():
    texts = pl.select(pl.format("user-{}", pl.int_range(300_000))).to_series()
    assert len(np.unique(text_keys(texts))) == len(texts)


def test_nested_values_are_refused():
    with pytest.raises(WideDeepError, match="holds a dict"):
        text_keys([{"a": 1}])


def test_no_input_compiles_a_second_version():
    text_keys([1])
    text_keys([""])
    for values in (
        pl.Series([1, 2, 3])[::2],
        pl.Series([1.5]),
        pl.Series(["\0"]),
        [],
        ["a", 1],
        pl.Series([1], dtype=pl.Int8),
    ):
        text_keys(values)
    assert len(key_kernels.key_texts.signatures) == len(key_kernels.key_integers.signatures) == 1


def test_integers_are_spelled_as_their_text_is():
    values = pl.Series([0, -7, None, 2**63 - 1])
    assert canonical_texts(values).to_list() == ["0", "-7", None, str(2**63 - 1)]
    assert canonical_texts(values).equals(canonical_texts(values.cast(pl.String)), check_names=True)
