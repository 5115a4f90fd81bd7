"""Line charts as inline SVG."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widedeep.report.markup import Html, join, legend, short, tag

COLOURS = 6
_WIDTH, _HEIGHT = 340, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 328, 8, 212
_MOST_DOTS = 30  # a longer line has no dots


class Line(NamedTuple):
    name: str
    x: ArrayLike
    y: ArrayLike


class _Axis:
    """Round ticks that cover some values."""

    def __init__(self, values: np.ndarray, start: float, stop: float) -> None:
        low, high = float(values.min()), float(values.max())
        if high - low <= 1e-9 * abs(high):
            low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(power * factor for factor in (1, 2, 2.5, 5, 10, 20) if power * factor * 5.01 >= high - low)
        self.ticks = step * np.arange(math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6) + 1)
        self._start, self._stop = start, stop

    def place(self, values: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(values, float), self.ticks[[0, -1]], [self._start, self._stop]).round(1)

    def labelled(self) -> list[tuple[float, str]]:
        largest = np.abs(self.ticks).max()
        unit, suffix = next(((u, s) for u, s in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if largest >= 10 * u), (1, ""))
        return [(self.place(tick).item(), f"{tick / unit:.6g}{suffix}" if tick else "0") for tick in self.ticks]


def chart(lines: Sequence[Line], x_title: str, y_title: str, guide: Line | None = None) -> Html:
    """`guide` is dashed, and shows what to compare with. Points that are not finite are left out."""
    points = [np.array([line.x, line.y], float) for line in (*lines, *([guide] if guide else []))]
    points = [each[:, np.isfinite(each).all(0)] for each in points]
    if not any(each.size for each in points[: len(lines)]):
        return tag("p", "These rows give nothing to draw.", class_="empty")
    x_values, y_values = np.concatenate(points, 1)
    across, up = _Axis(x_values, _LEFT, _RIGHT), _Axis(y_values, _BOTTOM, _TOP)

    drawn = []
    for y, text in up.labelled():
        drawn.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, class_="grid"))
        drawn.append(tag("text", text, x=_LEFT - 6, y=y + 3.5, text_anchor="end"))
    drawn += [tag("text", text, x=x, y=_BOTTOM + 15, text_anchor="middle") for x, text in across.labelled()]
    drawn.append(tag("text", x_title, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 5, text_anchor="middle"))
    drawn.append(
        tag("text", y_title, transform=f"translate(10 {(_TOP + _BOTTOM) / 2}) rotate(-90)", text_anchor="middle")
    )

    colours = [f"colour{index % COLOURS}" for index in range(len(lines))] + ["guide"]
    for colour, (xs, ys) in reversed(list(zip(colours, points, strict=False))):
        placed = list(dict.fromkeys(zip(across.place(xs).tolist(), up.place(ys).tolist(), strict=True)))
        drawn.append(tag("polyline", points=" ".join(f"{x:g},{y:g}" for x, y in placed), class_=colour))
        if colour != "guide" and len(placed) <= _MOST_DOTS:
            drawn += [tag("circle", cx=x, cy=y, r=2.5, class_=colour) for x, y in placed]
    picture = tag("svg", *drawn, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=f"{y_title} by {x_title}")
    names = [short(line.name, 40) for line in (*lines, *([guide] if guide else []))]
    return join([picture, legend(zip(colours, names, strict=False))])
