"""Learning curves as pictures: a run's own, and comparisons of runs.

They are drawn with Pillow because importing Matplotlib would add a fifth to a short run.
"""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

Series: TypeAlias = NDArray[np.float64]
"""A row for each point: its x, which never falls, and its y."""

# In pixels, at twice the final size: shrinking the picture is what smooths its lines.
_WIDTH = 1600
_LEFT, _TOP, _RIGHT, _BOTTOM = 170, 110, 1530, 780
_LEGEND_TOP, _LEGEND_ROW = 910, 40
_LONGEST_LABEL = 80
_MOST_DOTS = 50

_COLOURS = ("#1f77b4", "#e8710a", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#555555")
_BAND_OPACITY, _STRAY_OPACITY = 50, 150


@dataclass(frozen=True)
class Line:
    """One entry of the legend, with a series for each of its seeds."""

    label: str
    seeds: Sequence[Series]

    def summary(self) -> NDArray[np.float64]:
        """Return rows of x, mean, lowest and highest, over the stretch that every seed covers.

        A mean over whichever seeds go on would jump as each one ends.
        """
        if len(self.seeds) == 1:
            return self.seeds[0][:, [0, 1, 1, 1]]
        first, last = max(one[0, 0] for one in self.seeds), min(one[-1, 0] for one in self.seeds)
        xs = np.unique(np.concatenate([one[:, 0] for one in self.seeds]))
        xs = xs[(xs >= first) & (xs <= last)]
        if len(xs) > _WIDTH:
            xs = np.linspace(first, last, _WIDTH)
        ys = np.array([np.interp(xs, one[:, 0], one[:, 1]) for one in self.seeds])
        return np.column_stack([xs, ys.mean(0), ys.min(0), ys.max(0)])


def series_of(rows: Sequence[Mapping[str, float]], metric: str, x: str = "steps") -> Series:
    """Return the points of the rows that have both numbers."""
    points = [(row[x], row[metric]) for row in rows if x in row and metric in row]
    return np.array(points, np.float64).reshape(-1, 2)


def draw_curve(rows: Sequence[Mapping[str, float]], title: str) -> bytes:
    """Return a PNG of one run's return against steps."""
    lines = [
        Line("training (last 20 episodes)", [series_of(rows, "return_mean")]),
        Line("evaluation", [series_of(rows, "eval/return_mean")]),
    ]
    return draw_lines(lines, f"Return of {title}", "steps")


def draw_ratings(rows: Sequence[Mapping[str, float]], title: str) -> bytes | None:
    """Return a PNG of each learner's Elo against steps, if the run has any."""
    names = dict.fromkeys(name for row in rows for name in row if name.split("/")[-1] == "elo")
    lines = [Line(name.rpartition("/")[0] or "learner", [series_of(rows, name)]) for name in names]
    return draw_lines(lines, f"Elo of {title}", "steps") if lines else None


def draw_lines(lines: Sequence[Line], title: str, x_label: str) -> bytes:
    """Return a PNG of each line's mean, in a band from its lowest seed to its highest."""
    points = np.concatenate([one for line in lines for one in line.seeds])
    chart = _Chart(points if len(points) else np.array([[1.0, 0.0]]), len(lines))
    chart.draw_frame(title, x_label)
    coloured = [
        (line, line.summary(), colour) for line, colour in zip(lines, _colours(), strict=False)
    ]
    # Every band goes under every mean.
    for line, summary, colour in coloured:
        if len(line.seeds) > 1:
            chart.draw_spread(line.seeds, summary, colour)
    for index, (line, summary, colour) in enumerate(coloured):
        chart.draw_series(summary[:, :2], colour, 4)
        chart.draw_label(index, line.label, colour)
    file = io.BytesIO()
    chart.picture.reduce(2).save(file, "png", compress_level=1)
    return file.getvalue()


class _Chart:
    """A picture whose axes enclose ``points``, with room for a legend under them."""

    def __init__(self, points: Series, labels: int) -> None:
        self._across = _ticks(0, points[:, 0].max())
        self._up = _ticks(points[:, 1].min(), points[:, 1].max())
        self.picture = Image.new("RGB", (_WIDTH, _LEGEND_TOP + _LEGEND_ROW * labels), "white")
        self._pen, self._font = ImageDraw.Draw(self.picture, "RGBA"), ImageFont.load_default(26)

    def draw_frame(self, title: str, x_label: str) -> None:
        pen, font = self._pen, self._font
        for tick in self._across:
            ((x, _),) = self._place([tick], [0])
            pen.line([x, _TOP, x, _BOTTOM], "#e4e4e4", 2)
            pen.text((x, _BOTTOM + 16), f"{tick:,.10g}", "#444", font, "mt")
        for tick in self._up:
            ((_, y),) = self._place([0], [tick])
            pen.line([_LEFT, y, _RIGHT, y], "#e4e4e4", 2)
            pen.text((_LEFT - 16, y), f"{tick:,.8g}", "#444", font, "rm")
        pen.text(((_LEFT + _RIGHT) / 2, _BOTTOM + 60), x_label, "black", font, "mt")
        pen.text((_LEFT, _TOP - 40), _one_line(title), "black", _font_for(title, 34), "ls")

    def draw_spread(
        self, seeds: Sequence[Series], summary: NDArray[np.float64], colour: tuple[int, ...]
    ) -> None:
        """Draw the band, and a thin line for each seed where it runs outside the band's stretch."""
        xs, _, lowest, highest = summary.T
        if len(xs):
            outline = self._place(xs, lowest) + self._place(xs, highest)[::-1]
            self._pen.polygon(outline, (*colour, _BAND_OPACITY))
        for seed in seeds:
            strays = [seed]
            if len(xs):
                ends = [[x, np.interp(x, seed[:, 0], seed[:, 1])] for x in (xs[0], xs[-1])]
                before, after = seed[seed[:, 0] < xs[0]], seed[seed[:, 0] > xs[-1]]
                joined = np.vstack([before, ends[0]]), np.vstack([ends[1], after])
                strays = [one for one in joined if len(one) > 1]
            for stray in strays:
                self.draw_series(stray, (*colour, _STRAY_OPACITY), 2)

    def draw_series(self, series: Series, colour: tuple[int, ...], width: int) -> None:
        points = self._place(series[:, 0], series[:, 1])
        self._pen.line(points, colour, width)
        for point in points:
            self._pen.circle(point, width * (1.5 if len(points) <= _MOST_DOTS else 0.5), colour)

    def draw_label(self, index: int, label: str, colour: tuple[int, ...]) -> None:
        y = _LEGEND_TOP + _LEGEND_ROW * index
        self._pen.line([_LEFT, y, _LEFT + 50, y], colour, 8)
        self._pen.text((_LEFT + 66, y), _one_line(label), "black", _font_for(label, 26), "lm")

    def _place(self, xs: ArrayLike, ys: ArrayLike) -> list[tuple[float, float]]:
        across = np.interp(np.asarray(xs), (self._across[0], self._across[-1]), (_LEFT, _RIGHT))
        up = np.interp(np.asarray(ys), (self._up[0], self._up[-1]), (_BOTTOM, _TOP))
        return list(zip(across.tolist(), up.tolist(), strict=True))


def _colours() -> Iterator[tuple[int, ...]]:
    yield from map(ImageColor.getrgb, _COLOURS)
    # Steps of the golden angle keep hues apart, however many there are.
    yield from (ImageColor.getrgb(f"hsl({(180 + 137.5 * n) % 360}, 70%, 40%)") for n in count())


def _font_for(text: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Return Pillow's own font or, since that has little beyond ASCII, one of the system's."""
    for name in () if text.isascii() else ("Arial Unicode.ttf", "DejaVuSans.ttf", "arial.ttf"):
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def _one_line(text: str) -> str:
    text, half = " ".join(text.split()), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}...{text[-half:]}"


def _ticks(low: float, high: float) -> list[float]:
    """Return a few round, evenly spaced numbers that enclose ``low`` and ``high``."""
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-9):
        low, high = low - 1 - abs(low) / 10, high + 1 + abs(high) / 10
    unit = 10 ** math.floor(math.log10((high - low) / 7))
    step = next(unit * size for size in (1, 2, 5, 10) if (high - low) / (unit * size) <= 7.001)
    return [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
