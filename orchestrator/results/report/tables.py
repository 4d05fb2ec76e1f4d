"""Tables as people read them, on the page and in LaTeX. The CSV files have the plain numbers."""

import re
import textwrap
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import accumulate, chain

import pandas as pd

from orchestrator.results.report.axes import shown
from orchestrator.results.report.study import Study
from orchestrator.results.report.views import Part
from orchestrator.system.terminal import counted

# In the width of a digit at 8 points: 6.75 inches, and the gap between two columns.
_PAGE_LETTERS, _GAP_LETTERS = 112, 2
_PAGE_LINES = 48
_KEYS = ("task", "condition", "against", "span", "input", "ratings", "comparisons", "n")
_MARK = "\0"  # In a cell, the letters of its footnotes follow this.

# Symbols come from the fonts for mathematics. A plain LaTeX has those of its text as bitmaps only.
_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    | {each: f"${each}$" for each in "<>|"}
    | {"\\": r"$\backslash$", "~": r"$\sim$", "^": r"\^{}", "±": r"$\pm$"}
)


@dataclass(frozen=True)
class Typeset:
    """A table of text, with its footnotes."""

    cells: pd.DataFrame
    keys: int  # So many columns, on the left, say what a row is about.
    right: list[bool]  # Which columns hold numbers.
    notes: dict[str, str]  # Each with its letter, or with "" if it is about the whole table.

    @property
    def rows(self) -> list[list[tuple[str, str]]]:
        """The text of each cell, and the letters of its footnotes."""
        return [[cell.partition(_MARK)[::2] for cell in row] for row in self.cells.to_numpy()]

    def latex(self) -> str:
        """For `booktabs`. Rows and columns that do not fit a page go on in blocks below."""
        grid = [[(str(name), "") for name in self.cells], *self.rows]
        layouts = (self._layout(grid, letters) for letters in (40, 24, 16, 11))
        _, blocks, lines = min(layouts, key=lambda each: (each[0], len(each[1])))
        sides = ["r" if each else "l" for each in self.right]
        pages = [end // _PAGE_LINES for end in accumulate(max(map(len, row)) for row in lines[1:])]
        parts = []
        for block in blocks:
            head, *body = (
                " & ".join(_latex_cell(own[n], row[n][1], sides[n]) for n in block) + " \\\\\n"
                for own, row in zip(lines, grid, strict=True)
            )
            for _, rows in pd.Series(body).groupby(pages):
                rules = f"\n\\toprule\n{head}\\midrule\n{''.join(rows)}\\bottomrule\n"
                parts.append(_tabular("".join(sides[n] for n in block), rules))
        parts += [f"$^{{{mark}}}$" * bool(mark) + _latex(note) for note, mark in self.notes.items()]
        text = "\\par\\smallskip\n".join(parts)
        return f"{{\\centering\\footnotesize\\setlength{{\\tabcolsep}}{{4pt}}\n{text}\\par}}\n"

    def _layout(
        self, grid: list[list[tuple[str, str]]], letters: int
    ) -> tuple[bool, list[list[int]], list[list[list[str]]]]:
        """Wrapped so narrowly: whether it overflows, its blocks, and each cell's lines."""
        lines = [[_wrapped(text, letters) for text, _ in row] for row in grid]
        columns = zip(*lines, strict=True)
        widths = [_GAP_LETTERS + max(map(_letters, chain(*column))) for column in columns]
        keys = list(range(self.keys))
        blocks = [keys.copy()]
        for column in range(self.keys, len(widths)):
            if blocks[-1] != keys and sum(widths[n] for n in [*blocks[-1], column]) > _PAGE_LETTERS:
                blocks.append(keys.copy())
            blocks[-1].append(column)
        return any(sum(widths[n] for n in each) > _PAGE_LETTERS for each in blocks), blocks, lines


def in_full(part: Part, table: pd.DataFrame, study: Study) -> Typeset:
    """Rounded, with errors and intervals in their statistics' cells, and no empty column."""
    table = table.dropna(axis=1, how="all").reset_index(drop=True)
    notes: dict[str, str] = {}
    marks = [_marks(notes, [each]) for each in table.get("note", [None] * len(table))]
    cells = table.drop(columns="note", errors="ignore").astype(object)
    cells = cells.map(lambda value: _text(value, part.decimals))
    if part.mean in cells and "standard_error" in cells:
        cells[part.mean] += (" ± " + cells.pop("standard_error")).replace(" ± -", "")
    for low in [name for name in cells if name.rpartition("_")[2] == "low"]:
        stem = low.removesuffix("low")
        ends = " [" + cells.pop(low) + ", " + cells.pop(f"{stem}high") + "]"
        cells[stem.removesuffix("_") or part.interval] += ends.replace(" [-, -]", "")

    keys, axes = [name for name in _KEYS if name in cells], []
    if "method" in cells:  # It and the swept values say all that a condition's name does.
        axes = [key for key in study.axes if key in cells]
        cells[axes] = table[axes].map(shown, na_action="ignore").fillna("-")
        cells["condition"] = cells.pop("method")
        if "against" in cells:
            cells["against"] = table.against.map(study.method)
        keys[keys.index("condition") : 0] = axes
    cells = cells[[*keys, *(name for name in cells if name not in keys)]]
    cells[cells.columns[-1]] += pd.Series(marks)
    right = [name in table.select_dtypes("number") for name in cells]
    names = [study.renamed(name) if name in axes else name.replace("_", " ") for name in cells]
    return Typeset(cells.set_axis(names, axis=1), len(keys), right, notes)


def compactly(part: Part, table: pd.DataFrame, study: Study) -> Typeset:
    """Means alone, with a column for each method, and a row for each task and swept value."""
    counts = {each.count for each in table.covers[table.task.isin(study.spec.tasks)]}
    is_even = len(counts) == 1 and all(each.count == each.planned for each in table.covers)
    how = f"with the number of {study.unit}s in brackets"
    how = f"over {counted(max(counts), study.unit)} on each task" if is_even else how
    notes = {f"Mean ± standard error, {how}.": ""}
    rows = study.on_grid(table)
    cells = []
    for row in rows.to_dict("records"):
        cell = _text(row[part.mean], part.decimals)
        if pd.notna(row["standard_error"]):
            cell += f" ± {_text(row['standard_error'], part.decimals)}"
        if not is_even and pd.notna(row[part.mean]):
            cell += f" ({row['covers'].number})"
        gaps = [f"partial: {gap}" for gap in row["covers"].gaps]
        cells.append(cell + _marks(notes, [*gaps, row.get("note")]))

    keys = [name for name in ("task", *study.axes, "span") if name in rows]
    rows = rows[keys].map(shown).assign(method=rows.condition.map(study.method), cell=cells)
    wide = rows.pivot_table("cell", keys, "method", "first", sort=False)
    wide = wide.reindex(rows[keys].drop_duplicates().set_index(keys).index).fillna("-")
    right = [False] * len(keys) + [True] * len(wide.columns)
    names = list(map(study.renamed, keys))
    return Typeset(wide.reset_index(names=names, allow_duplicates=True), len(keys), right, notes)


def _marks(notes: dict[str, str], remarks: Iterable[object]) -> str:
    """What follows a cell with these remarks. Each one that is new to `notes` gets a letter."""
    letters = []
    for remark in remarks:
        if isinstance(remark, str):
            lap, place = divmod(sum(map(bool, notes.values())), 26)
            sentence = f"{remark[0].upper()}{remark[1:]}."
            letters.append(notes.setdefault(sentence, chr(ord("a") + place) * (lap + 1)))
    return _MARK + ",".join(letters)


def _text(value: object, decimals: int) -> str:
    if pd.isna(value) is True:
        return "-"
    if isinstance(value, float):
        return f"{value:z,.{decimals}f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _wrapped(text: str, letters: int) -> list[str]:
    """A statistic stays on one line."""
    return [text] if re.fullmatch(r"([-\d.,±()\[\] ]|of)*", text) else textwrap.wrap(text, letters)


def _letters(text: str) -> float:
    """Its width, in digits. Some signs are half as wide again, and some much narrower."""
    wide, narrow = (len(re.findall(signs, text)) for signs in ("[A-Zmw±<>=+%&#~]", "[ilt.,() ]"))
    return len(text) + 0.55 * wide - 0.25 * narrow


def _latex(text: str) -> str:
    text = re.sub(r"(?<![\w-])-(?=\d)", "$-$", text.translate(_LATEX))  # A minus, not a hyphen.
    return re.sub(r"^[\[*]", r"{\g<0>}", text)  # After a row's end, it would be an option.


def _latex_cell(lines: Collection[str], marks: str, side: str) -> str:
    text = r"\\".join(map(_latex, lines)) + f"$^{{{marks}}}$" * bool(marks)
    return _tabular(f"@{{}}{side}@{{}}", text, "[t]") if len(lines) > 1 else text


def _tabular(columns: str, body: str, option: str = "") -> str:
    return f"\\begin{{tabular}}{option}{{{columns}}}{body}\\end{{tabular}}"
