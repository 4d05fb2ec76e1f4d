"""What the report's figures have in common."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from orchestrator.report.study import Study

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
MOST = len(COLOURS) * len(_DASHES)  # Of the lines in a panel, and of the panels in a figure.


def style(study: Study, condition: str) -> dict[str, Any]:
    """The same in every figure."""
    dashes, colour = divmod(list(study.spec.conditions).index(condition) % MOST, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": _DASHES[dashes], "label": study.label(condition)}


@contextmanager
def panels(
    figure: Figure, titles: Sequence[str], x: str, y: str, *, columns: int = 3
) -> Iterator[dict[str, Axes]]:
    """Axes for the first `MOST` titles. Afterwards, one legend is put under them all."""
    shown = list(dict.fromkeys(titles))
    if len(shown) > MOST:
        figure.suptitle(f"The first {MOST} of {len(shown):,} panels")
    columns = min(columns, len(shown := shown[:MOST]))
    rows = math.ceil(len(shown) / columns)
    made = {title: figure.add_subplot(rows, columns, n) for n, title in enumerate(shown, 1)}
    for title, axes in made.items():
        axes.set(xlabel=x, ylabel=y, axisbelow=True)
        axes.set_title(title, fontsize=11, wrap=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.25)
    yield made
    for axes in made.values():
        low, high = axes.get_xlim()
        # Over so few decades, Matplotlib would label the minor ticks, on top of each other.
        if axes.get_xscale() == "log" and high < 100 * low:
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set_major_formatter("{x:,.10g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
    legend = {
        label: handle
        for axes in made.values()
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    width = max(6.5, 4 * columns)
    across = max(1, int(width / (0.9 + 0.085 * max(map(len, legend), default=0))))
    figure.set_size_inches(width, 0.3 + 3.1 * rows + 0.25 * math.ceil(len(legend) / across))
    if legend:
        figure.legend(
            legend.values(), legend, loc="outside lower center", ncols=across, frameon=False
        )


def blank() -> Figure:
    return Figure(layout="constrained")


def saved(figure: Figure, kind: str) -> bytes:
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # Publishers refuse Type 3 fonts.
        figure.savefig(file := io.BytesIO(), format=kind, dpi=130)
    return file.getvalue()
