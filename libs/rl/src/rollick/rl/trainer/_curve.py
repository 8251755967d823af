"""The learning-curve picture."""

import io
from collections.abc import Mapping, Sequence

_LINES = {
    "return_mean": {"label": "training (last 20 episodes)", "linewidth": 1.5},
    "eval/return_mean": {"label": "evaluation", "marker": "o", "markersize": 4, "linewidth": 1},
}


def draw_curve(rows: Sequence[Mapping[str, float]], title: str) -> bytes:
    """Return a PNG of return against steps."""
    # Imported late: a program that only loads a policy should not wait for Matplotlib.
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(8, 4.5), dpi=100)
    axes = figure.add_axes((0.11, 0.12, 0.86, 0.8), xlabel="steps", ylabel="return")
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    for key, style in _LINES.items():
        if points := [(row["steps"], row[key]) for row in rows if key in row]:
            axes.plot(*zip(*points, strict=True), **style)  # type: ignore[arg-type]
    if axes.lines:
        axes.legend(loc="lower right")
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
