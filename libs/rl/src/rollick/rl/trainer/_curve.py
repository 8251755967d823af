"""The learning-curve picture.

It is drawn with Pillow because importing Matplotlib would add a fifth to a short run.
"""

import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

# In pixels, at twice the final size: shrinking the picture is what smooths its lines.
_SIZE = 1600, 900
_LEFT, _TOP, _RIGHT, _BOTTOM = 170, 110, 1530, 780

# Each metric's label, colour and dot radius.
_LINES = {
    "return_mean": ("training (last 20 episodes)", "#1f77b4", 2),
    "eval/return_mean": ("evaluation", "#e8710a", 8),
}


def draw_curve(rows: Sequence[Mapping[str, float]], title: str) -> bytes:
    """Return a PNG of return against steps."""
    series = {key: [(row["steps"], row[key]) for row in rows if key in row] for key in _LINES}
    points = [point for line in series.values() for point in line] or [(1, 0)]
    across, up = _ticks([0, *(x for x, _ in points)]), _ticks([y for _, y in points])

    def place(steps: float, score: float) -> tuple[float, float]:
        x = np.interp(steps, (across[0], across[-1]), (_LEFT, _RIGHT))
        return float(x), float(np.interp(score, (up[0], up[-1]), (_BOTTOM, _TOP)))

    picture = Image.new("RGB", _SIZE, "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(26)
    for steps in across:
        x, _ = place(steps, 0)
        pen.line([x, _TOP, x, _BOTTOM], "#e4e4e4", 2)
        pen.text((x, _BOTTOM + 16), f"{steps:,.10g}", "#444", font, "mt")
    for score in up:
        _, y = place(0, score)
        pen.line([_LEFT, y, _RIGHT, y], "#e4e4e4", 2)
        pen.text((_LEFT - 16, y), f"{score:,.8g}", "#444", font, "rm")
    pen.text(((_LEFT + _RIGHT) / 2, _BOTTOM + 70), "steps", "black", font, "mt")
    pen.text((_LEFT, _TOP - 40), f"Return of {title}", "black", ImageFont.load_default(34), "ls")

    for index, (key, (label, colour, radius)) in enumerate(_LINES.items()):
        line = [place(*point) for point in series[key]]
        pen.line(line, colour, 4)
        for point in line:
            pen.circle(point, radius, colour)
        pen.text((_RIGHT, 28 + 36 * index), label, colour, font, "ra")
    file = io.BytesIO()
    picture.reduce(2).save(file, "png", compress_level=1)
    return file.getvalue()


def _ticks(values: Sequence[float]) -> list[float]:
    """Return a few round, evenly spaced numbers that enclose ``values``."""
    low, high = min(values), max(values)
    if math.isclose(low, high, rel_tol=1e-6, abs_tol=1e-9):
        low, high = low - 1 - abs(low) / 10, high + 1 + abs(high) / 10
    unit = 10 ** math.floor(math.log10((high - low) / 7))
    step = next(unit * size for size in (1, 2, 5, 10) if (high - low) / (unit * size) <= 7.001)
    return [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
