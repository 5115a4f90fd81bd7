"""The kernels that turn text and integers into keys. Saved models hold these keys, so they must never change."""

# Inside a kernel `int` and NumPy's uint64 are one type, which mypy cannot know.
# mypy: disable-error-code="assignment, return-value"

import numpy as np
from numba import uint64
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from widedeep.batch import Indices, Keys
from widedeep.kernels.hashing import combine, mix
from widedeep.kernels.jit import inline, kernel

Bytes = NDArray[np.uint8]

MISSING = np.uint64(0x6D697373696E6721)
"""The key of null, NaN and empty text. It is a value like any other."""
INTEGER_SALT = np.uint64(0x243F6A8885A308D3)

_ZERO, _ONE, _EIGHT, _TEN = np.uint64(0), np.uint64(1), np.uint64(8), np.uint64(10)
_SPACE, _MINUS, _POINT, _DIGIT_ZERO = (np.uint64(ord(character)) for character in " -.0")
_TRUE, _FALSE, _NAN, _LOWER_NAN = (np.uint64(int.from_bytes(w, "little")) for w in (b"true", b"false", b"NaN", b"nan"))
_LOWER_FOUR, _LOWER_FIVE = np.uint64(0x20202020), np.uint64(0x2020202020)
_LOW_BITS, _LETTER_BITS, _HIGH_BITS, _DIGIT_ZEROS, _ABOVE_NINE = (
    np.uint64(0x0101010101010101 * byte) for byte in (0x01, 0x40, 0x80, 0x30, 0x76)
)
_ALL_BITS = np.uint64(2**64 - 1)
_INT64_MAX, _INT64_DIGITS = np.uint64(2**63 - 1), np.uint64(19)


@kernel
def key_integers(values: Indices, out: Keys) -> None:
    for index in range(len(values)):
        out[index] = _integer_key(values[index])


@kernel
def key_texts(text: Bytes, out: Keys) -> bool:
    """Key `len(out)` NUL-separated values. False if the text holds more, as it does when a value contains NUL."""
    size, position = uint64(len(text)), _ZERO
    for index in range(len(out)):
        start, stop = position, _next_nul(text, position)
        position = stop + _ONE
        while start < stop and text[start] <= _SPACE:
            start += _ONE
        while start < stop and text[stop - _ONE] <= _SPACE:
            stop -= _ONE
        out[index] = _text_key(text, start, stop) if start < stop else MISSING
    return position > size


@inline
def _integer_key(value: int) -> int:
    return max(mix(uint64(value) + INTEGER_SALT), _ONE)


@inline
def _text_key(text: Bytes, start: int, stop: int) -> int:
    """An integer in its shortest spelling, give or take a final ".0", has that integer's key."""
    word = _word(text, start, min(stop - start, _EIGHT))
    if word & _LETTER_BITS:
        return _bytes_key(text, start, stop)
    if stop - start <= _EIGHT:
        digits = (word ^ _DIGIT_ZEROS) << _EIGHT * (_EIGHT - (stop - start))
        if not (digits | digits + _ABOVE_NINE) & _HIGH_BITS and (text[start] != _DIGIT_ZERO or stop - start == _ONE):
            return _integer_key(_eight_digits(digits))
    negative = uint64(text[start] == _MINUS)
    first = end = start + negative
    magnitude = _ZERO
    while end < stop and uint64(text[end]) - _DIGIT_ZERO < _TEN:
        magnitude = magnitude * _TEN + (uint64(text[end]) - _DIGIT_ZERO)
        end += _ONE
    if _is_empty_fraction(text, end, stop) and end > first and (text[first] != _DIGIT_ZERO or end - first == _ONE):
        if end - first <= _INT64_DIGITS and magnitude <= _INT64_MAX + negative:
            return _integer_key(_ZERO - magnitude if negative else magnitude)
        stop = end
    return _bytes_key(text, start, stop)


@inline
def _eight_digits(digits: int) -> int:
    """The number whose digits are these bytes, the first in the lowest. A loop over them would mispredict its end."""
    digits = (digits * _TEN + (digits >> _EIGHT)) & uint64(0x00FF00FF00FF00FF)
    digits = (digits * uint64(100) + (digits >> uint64(16))) & uint64(0x0000FFFF0000FFFF)
    return (digits * uint64(10_000) + (digits >> uint64(32))) & uint64(0xFFFFFFFF)


@inline
def _is_empty_fraction(text: Bytes, start: int, stop: int) -> bool:
    if start == stop:
        return True
    if text[start] != _POINT:
        return False
    end = start + _ONE
    while end < stop and text[end] == _DIGIT_ZERO:
        end += _ONE
    return end == stop and end > start + _ONE


@inline
def _bytes_key(text: Bytes, start: int, stop: int) -> int:
    """Chain the text's 8-byte words, starting from its length."""
    length = stop - start
    state = mix(length)
    while stop - start > _EIGHT:
        state = combine(state, _eight_bytes(text, start))
        start += _EIGHT
    word = _word(text, start, stop - start)
    if length < _EIGHT:
        if (word == _NAN) | (word == _LOWER_NAN):
            return MISSING
        word = _TRUE if word | _LOWER_FOUR == _TRUE else _FALSE if word | _LOWER_FIVE == _FALSE else word
    return max(combine(state, word), _ONE)


@inline
def _next_nul(text: Bytes, position: int) -> int:
    """Eight bytes at a time: subtracting 1 from each sets the high bit of the first that was 0."""
    zeros = _ZERO
    while zeros == _ZERO:
        word = _eight_bytes(text, position)
        zeros = (word - _LOW_BITS) & ~word & _HIGH_BITS
        position += _EIGHT
    return position - _EIGHT + trailing_zeros(zeros) // _EIGHT


@inline
def _word(text: Bytes, start: int, length: int) -> int:
    """One to eight bytes as a little-endian number."""
    return _eight_bytes(text, start) & _ALL_BITS >> _EIGHT * (_EIGHT - length)


@inline
def _eight_bytes(text: Bytes, start: int) -> int:
    """Zeros stand in past the end. The compiler makes the usual case one load."""
    word = _ZERO
    if start + _EIGHT <= uint64(len(text)):
        for place in range(8):
            word |= uint64(text[start + uint64(place)]) << uint64(8 * place)
        return word
    for place in range(len(text) - np.int64(start)):
        word |= uint64(text[start + uint64(place)]) << uint64(8 * place)
    return word
