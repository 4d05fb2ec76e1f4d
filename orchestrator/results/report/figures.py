"""Drawing a tidy table of points in panels, at the sizes and in the type of a paper."""

import io
import math
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

# In inches, as in a paper of two columns. A figure that is set at its own width keeps its type.
PAGE_WIDTH = 6.75
COLUMN_WIDTH = 3.25
PAGE_HEIGHT = 8  # That leaves room for a caption.
_POINTS = 8  # The size of the text.
_LETTER_INCHES = 0.068  # A generous mean width, at that size.
_LINE_INCHES = 0.14

_STYLE: dict[Any, Any] = {
    "font.size": _POINTS,
    "axes.titlesize": _POINTS,
    "figure.titlesize": _POINTS,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "text.parse_math": False,  # Names are the user's text.
}

# Okabe and Ito's colours, which colour-blind readers can tell apart. Each has its marker.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = ("o", "s", "^", "D", "v", "P", "X")
_DASHES = ("-", "--", ":", "-.")
_FILLS = ("full", "none", "left", "top")  # They go with the dashes, for markers without a line.
MOST_SHOWN = len(_COLOURS) * len(_DASHES)  # Of the lines in a panel, and the panels of a plot.


class Chart(Figure):
    """A figure that keeps its type wherever it is saved, and that a notebook shows."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """As matplotlib's."""
        with matplotlib.rc_context(_STYLE):
            super().savefig(*arguments, **options)

    def to_bytes(self, file_format: str = "png") -> bytes:
        """As a "png" or "pdf" file."""
        file = io.BytesIO()
        self.savefig(file, format=file_format, dpi=200)
        return file.getvalue()

    _repr_png_ = to_bytes


@dataclass(frozen=True)
class Plot:
    """A figure before it has a size: its points, and how to draw those of one panel."""

    points: pd.DataFrame  # Its CSV file. The column `panel` has the title of each row's panel.
    draw: Callable[[Axes, pd.DataFrame], None]
    x_label: str = ""
    y_label: str = ""
    columns: tuple[int, int] = (3, 2)  # The most across a page, and across a column.
    inches: float | None = None  # The height of a panel, without its title and labels.
    # Panels that agree in these columns of `points` have the same range along that axis.
    same_range: tuple[Literal["x", "y"], Sequence[str]] = ("y", ("panel",))

    def figure(self, width: float = PAGE_WIDTH) -> Chart:
        """All the panels that are shown, however tall that is."""
        return self._figure(width, self._titles)

    def sheets(self, width: float) -> list[Chart]:
        """The same in as few figures as fit a page each."""
        sheets, titles, columns = [self.figure(width)], self._titles, self._columns(width)
        rows = math.ceil(len(titles) / columns)
        while rows > 1 and any(each.get_figheight() > PAGE_HEIGHT for each in sheets):
            rows = min(rows - 1, math.ceil(len(titles) / columns / (len(sheets) + 1)))
            starts = range(0, len(titles), rows * columns)
            sheets = [self._figure(width, titles[n : n + rows * columns]) for n in starts]
        for each in sheets:
            each.set_figheight(min(each.get_figheight(), PAGE_HEIGHT))
        return sheets

    @property
    def _titles(self) -> list[str]:
        return list(self.points.panel.unique()[:MOST_SHOWN])

    def _columns(self, width: float) -> int:
        if width > COLUMN_WIDTH:
            return min(self.columns[0], len(self._titles))
        return self.columns[1] if len(self._titles) > 3 else 1

    @matplotlib.rc_context(_STYLE)
    def _figure(self, width: float, titles: list[str]) -> Chart:
        figure = Chart((width, width), layout="constrained")
        if len(titles) < (total := self.points.panel.nunique()):
            first = self._titles.index(titles[0])
            figure.suptitle(f"Panels {first + 1} to {first + len(titles)} of {total:,}")
        columns = self._columns(width)
        rows, across = math.ceil(len(titles) / columns), width / columns
        axis, keys = self.same_range
        leaders: dict[tuple[object, ...], Axes] = {}
        for number, title in enumerate(titles, 1):
            points = self.points[self.points.panel == title]
            key = tuple(points[list(keys)].iloc[0])
            shared = {f"share{axis}": leaders.get(key)}
            axes = figure.add_subplot(rows, columns, number, **shared)
            leaders.setdefault(key, axes)
            axes.set(title=wrapped(title, across - 0.3), xlabel=self.x_label, ylabel=self.y_label)
            axes.tick_params(labelsize=_POINTS)
            axes.grid(axis="y", alpha=0.25)
            self.draw(axes, points)

        panels = figure.axes
        inches = self.inches or min(0.75 * across, 2.3 if rows == 1 else 1.8)
        for axes in panels:
            axes.set_xlabel(wrapped(axes.get_xlabel(), across - 0.2))
            axes.set_ylabel(wrapped(axes.get_ylabel(), inches + 0.1))
            _label_log_ticks(axes.xaxis, most=4 if across < 3 else 6)
            _label_log_ticks(axes.yaxis, most=7)
        _label_once(panels, columns)
        lines = sum(
            max(_lines(axes.get_title()) + _lines(axes.get_xlabel()) for axes in row)
            for row in (panels[n : n + columns] for n in range(0, len(panels), columns))
        )
        figure.set_figheight(0.25 + rows * inches + lines * _LINE_INCHES + _add_legend(figure))
        return figure


def look(place: int) -> dict[str, Any]:
    """Matplotlib's arguments for a line. Printed in grey, it still differs from every other."""
    style, colour = divmod(place % MOST_SHOWN, len(_COLOURS))
    return {
        "color": _COLOURS[colour],
        "marker": _MARKERS[colour],
        "linestyle": _DASHES[style],
        "fillstyle": _FILLS[style],
    }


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


def wrapped(text: str, inches: float) -> str:
    """The text, broken into lines that are no wider than that."""
    letters = int(inches / _LETTER_INCHES)
    return "\n".join(textwrap.fill(line, letters) for line in text.splitlines())


def is_narrow(axes: Axes) -> bool:
    """Whether it lies in a figure of one column's width."""
    return axes.figure.bbox.width <= COLUMN_WIDTH * axes.figure.dpi + 1


def add_count(axes: Axes, count: str) -> None:
    """Say under a panel how many runs or trials it rests on."""
    axes.set_xlabel(f"{axes.get_xlabel()}\n({count})")


def _lines(text: str) -> int:
    return len(text.splitlines())


def _label_once(panels: list[Axes], columns: int) -> None:
    """Drop a label that the panel below, or the one to the left, has too."""
    for above, below in zip(panels, panels[columns:], strict=False):
        if above.get_xlabel() == below.get_xlabel():
            above.set_xlabel("")
    for number in reversed(range(len(panels))):
        if number % columns and panels[number].get_ylabel() == panels[number - 1].get_ylabel():
            panels[number].set_ylabel("")


def _label_log_ticks(axis: Axis, most: int) -> None:
    """As plain numbers, since exponents are set small, and with room between them."""
    if axis.get_scale() == "log":
        low, high = axis.get_view_interval()
        steps = (1, 2, 5) if high < 20 * low else (1, 3) if high < 100 * low else (1,)
        axis.set_major_locator(LogLocator(subs=steps, numticks=most))
        axis.set_major_formatter("{x:,.10g}")
        axis.set_minor_formatter(NullFormatter())


def _add_legend(figure: Figure) -> float:
    """Put each label once under the panels, and return how many inches that takes."""
    width, handle_inches = figure.get_figwidth(), 0.5
    handles = {
        wrapped(label, width - handle_inches): handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if not handles:
        return 0
    columns = max(1, int(width / (handle_inches + _LETTER_INCHES * max(map(len, handles)))))
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=columns, frameon=False
    )
    return 0.1 + 0.17 * math.ceil(sum(map(_lines, handles)) / columns)
