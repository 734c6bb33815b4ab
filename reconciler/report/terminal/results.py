"""A sweep's results as a table. Columns that a terminal has no room for go in further tables below."""

from rich.cells import cell_len

from reconciler.core.model.results import Column, Result, Results
from reconciler.report.results import cell, shortened
from reconciler.report.terminal.layout import GAP, Line, Page, Part, page, table
from reconciler.report.tones import tone_of
from reconciler.text import printable

LONGEST_CELL = 30


def results_text(results: Results, width: int | None = None) -> Page:
    """With no `width`, as in a pipe, each row is one line and no value is cut short."""
    columns = [[_heading(one, width), *(_cell(one, row, width) for row in results.rows)] for one in results.columns]
    right = [
        str(cells[0])
        for column, cells in zip(results.columns, columns, strict=True)
        if column.group != "matrix" and not any(isinstance(column.of(row), str) for row in results.rows)
    ]
    return page(*(_table(part, right) for part in _fitting(columns, width)))


def _heading(column: Column, width: int | None) -> str:
    return column.key.upper() if column.group == "run" else _fitted(column.heading, width)


def _cell(column: Column, row: Result, width: int | None) -> Part:
    if column.group != "run":
        return _fitted(cell(column, row), width)
    return cell(column, row) or "-", "bold red" if column.key == "status" and tone_of(row.status) == "bad" else ""


def _fitted(text: str, width: int | None) -> str:
    return shortened(printable(text), LONGEST_CELL) if width else text


def _fitting(columns: list[list[Part]], width: int | None) -> list[list[list[Part]]]:
    """Each part begins with the runs' names."""
    if width is None:
        return [columns]
    names, *rest = columns
    parts: list[list[list[Part]]] = []
    room, left = width - _width(names), 0
    for column in rest:
        needed = GAP + _width(column)
        if needed > left:
            parts.append([names])
            left = room
        parts[-1].append(column)
        left -= needed
    return parts


def _width(column: list[Part]) -> int:
    return max(cell_len(each if isinstance(each, str) else each[0]) for each in column)


def _table(columns: list[list[Part]], right: list[str]) -> list[Line]:
    headings, *rows = zip(*columns, strict=True)
    return table(headings, rows, right)
