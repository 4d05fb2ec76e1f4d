"""What the report's figures have in common: colours, a grid of panels, and one legend."""

import io
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_MARKERS = ("o", "s", "D", "^")
MOST_SHOWN = len(_COLOURS) * len(_DASHES)  # Of the lines in a panel, and the panels in a figure.


def colour(place: int) -> str:
    """The colour of the line at this place in a panel, counting from 0."""
    return _COLOURS[place % len(_COLOURS)]


def dashes(place: int) -> str:
    """The line style that tells this line from the others of its colour."""
    return _DASHES[place % MOST_SHOWN // len(_COLOURS)]


def marker(place: int) -> str:
    """The marker that tells this line from the others of its colour."""
    return _MARKERS[place % MOST_SHOWN // len(_COLOURS)]


def places(families: Sequence[str]) -> list[int]:
    """The place of each line, given the family that each belongs to.

    Lines get a colour each. If there are too few colours for that, and enough styles, each family
    gets a colour, and its members differ in their dashes.
    """
    sizes = Counter(families)
    fit = len(sizes) <= len(_COLOURS) and max(sizes.values()) <= len(_DASHES)
    if len(families) <= len(_COLOURS) or not fit:
        return list(range(len(families)))
    order = list(sizes)
    return [
        order.index(family) + len(_COLOURS) * families[:line].count(family)
        for line, family in enumerate(families)
    ]


def new_figure() -> Figure:
    """An empty figure that needs no display."""
    return Figure(layout="constrained")


@contextmanager
def panels(
    figure: Figure, titles: Sequence[str], x_label: str, y_label: str, *, columns: int = 3
) -> Iterator[dict[str, Axes]]:
    """Give axes, by title, for the first `MOST_SHOWN` distinct titles.

    Once they are drawn on, the figure is sized and one legend is put under them all.
    """
    distinct = list(dict.fromkeys(titles))
    if len(distinct) > MOST_SHOWN:
        figure.suptitle(f"The first {MOST_SHOWN} of {len(distinct):,} panels")
    shown = distinct[:MOST_SHOWN]
    columns = min(columns, len(shown))
    rows = math.ceil(len(shown) / columns)

    grid = {title: figure.add_subplot(rows, columns, n) for n, title in enumerate(shown, 1)}
    for title, axes in grid.items():
        axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
        axes.set_title(title, fontsize=11, wrap=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.25)
    yield grid

    for axes in grid.values():
        _space_out_log_ticks(axes)
    width = max(6.5, 4 * columns)
    legend_rows = _add_legend(figure, grid.values(), width)
    figure.set_size_inches(width, 0.3 + 3.1 * rows + 0.25 * legend_rows)


def saved(figure: Figure, file_format: str) -> bytes:
    """The figure as the bytes of a "png" or "pdf" file."""
    file = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # Publishers refuse Type 3 fonts.
        figure.savefig(file, format=file_format, dpi=130)
    return file.getvalue()


def _space_out_log_ticks(axes: Axes) -> None:
    """Over fewer than two decades, Matplotlib would label the minor ticks, on top of each other."""
    low, high = axes.get_xlim()
    if axes.get_xscale() == "log" and high < 100 * low:
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:,.10g}")
        axes.xaxis.set_minor_formatter(NullFormatter())


def _add_legend(figure: Figure, all_axes: Iterable[Axes], width_inches: float) -> int:
    """Put each label once under the panels, and return how many rows that takes."""
    handles = {
        label: handle
        for axes in all_axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if not handles:
        return 0
    entry_inches = 0.9 + 0.085 * max(map(len, handles))
    columns = max(1, int(width_inches / entry_inches))
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=columns, frameon=False
    )
    return math.ceil(len(handles) / columns)
