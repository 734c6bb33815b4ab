"""Lines and tables of styled text.

These go to rich as segments, so nothing is read as markup, and long results skip its slow general layout.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.console import Console, ConsoleOptions
from rich.segment import Segment
from rich.style import Style

from reconciler.text import printable

Span = tuple[str, str]  # text, and the name of a style
Part = str | Span

GAP = 2  # between columns
_HANG = 4
_SHORT_NAME = 12  # always shares the line of its row
_WORDS = re.compile(r"( *)([^ ]+)")


class Line(NamedTuple):
    spans: tuple[Span, ...]
    hang: int | None  # the indent of what is folded over; None: never folded
    within: "Callable[[int], list[Line]] | None" = None  # a row of a table, as it is on a screen of that width


def line(*parts: Part, hang: int | None = 2) -> Line:
    """All text passes through here, which is what keeps escape sequences off the screen."""
    return Line(tuple(span for span in map(_span, parts) if span[0]), hang)


BLANK = Line((), None)


def section(title: str, body: Sequence[Line]) -> list[Line]:
    return [line((title, "bold")), *body] if body else []


def table(headings: Sequence[str], rows: Sequence[Sequence[Part]], right: Sequence[str] = ()) -> list[Line]:
    """The headings, then a line for each row. Columns with nothing in them are left out."""
    cells = [[(heading, "bold") for heading in headings], *([_span(cell) for cell in row] for row in rows)]
    used = [index for index in range(len(headings)) if any(row[index][0] for row in cells[1:])]
    if not used:
        return []
    grid = _Grid([[row[index] for index in used] for row in cells], [headings[index] in right for index in used])
    return [Line(grid.spans(row, grid.widths), _HANG, partial(grid.within, row)) for row in grid.rows]


class _Grid:
    """Where the columns do not fit, a long name gets a line of its own, and the rest of its row stays in line."""

    def __init__(self, rows: list[list[Span]], is_right: list[bool]) -> None:
        self.rows, self._is_right = rows, is_right
        self.widths = [max(cell_len(text) for text, _ in column) for column in zip(*rows, strict=True)]
        self._widths_within = cache(self._narrowed)

    def spans(self, row: Sequence[Span], widths: Sequence[int]) -> tuple[Span, ...]:
        spans, gap = [], 0
        for (text, style), width, is_right in zip(row, widths, self._is_right, strict=True):
            room = width - cell_len(text)
            before = room if is_right else 0
            if text:
                spans.append((" " * (gap + before) + text, style))
            gap = (room - before if text else gap + width) + GAP
        return tuple(spans)

    def within(self, row: Sequence[Span], screen: int) -> list[Line]:
        widths, (name, *rest) = self._widths_within(screen), row
        last_begins = sum(widths[:-1]) + GAP * len(rest)
        stays_in_column = all(last_begins + cell_len(word) <= screen for word in row[-1][0].split())
        hang = last_begins if stays_in_column else _HANG
        if cell_len(name[0]) <= widths[0]:
            return [Line(self.spans(row, widths), hang)]
        return [Line((name,), _HANG), Line(self.spans([("", ""), *rest], widths), hang)]

    def _narrowed(self, screen: int) -> list[int]:
        """If the last column cannot be given room, it is folded, and names make way only for the others."""
        rest = self.widths[1:]
        room = screen - sum(rest) - GAP * len(rest)
        if rest and room < _SHORT_NAME:
            room += rest[-1] + GAP
            room = _SHORT_NAME if room < self.widths[0] else room
        names = (cell_len(row[0][0]) for row in self.rows)
        return [max((one for one in names if one <= room or not rest), default=0), *rest]


@dataclass(frozen=True, slots=True)
class Page:
    """A rich renderable; `str` gives its text, unfolded and unstyled."""

    lines: tuple[Line, ...]
    narrow: "Page | None" = None  # shown instead where these lines would have to be folded

    def __str__(self) -> str:
        return "\n".join("".join(text for text, _ in each.spans) for each in self.lines)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        whole = options.no_wrap and not console.is_terminal
        lines = self.lines
        if self.narrow and not whole and any(_width(each) > options.max_width for each in lines):
            lines = self.narrow.lines
        for each in lines:
            for row in (each.spans,) if whole else _on_screen(each, options.max_width):
                for text, style in row:
                    yield Segment(text, Style.parse(style) if style else None)
                yield Segment.line()


def page(*paragraphs: Iterable[Line]) -> Page:
    """Puts a blank line between the paragraphs that have anything in them."""
    lines: list[Line] = []
    for paragraph in map(list, paragraphs):
        lines += [BLANK, *paragraph] if lines and paragraph else paragraph
    return Page(tuple(lines))


def _span(part: Part) -> Span:
    return (printable(part), "") if isinstance(part, str) else (printable(part[0]), part[1])


def _width(whole: Line) -> int:
    return sum(cell_len(text) for text, _ in whole.spans)


def _on_screen(whole: Line, width: int) -> list[Sequence[Span]]:
    return [row for part in (whole.within(width) if whole.within else [whole]) for row in _fold(part, width)]


def _fold(whole: Line, width: int) -> Sequence[Sequence[Span]]:
    if whole.hang is None or _width(whole) <= width:
        return (whole.spans,)
    hang = whole.hang if width - whole.hang >= _HANG else width // 2
    rows: list[list[Span]] = [[]]
    used, pending = 0, ""
    for text, style in whole.spans:
        kept = ""
        for gap, word in _words(pending + text, width - hang):
            size = cell_len(word)
            if not used:
                gap = gap[: width - size]
            elif used + len(gap) + size > width:
                rows[-1].append((kept, style))
                rows.append([])
                kept, used, gap = "", 0, " " * hang
            kept += gap + word
            used += len(gap) + size
        rows[-1].append((kept, style))
        pending = (pending if text.isspace() else "") + text[len(text.rstrip(" ")) :]
    return rows


def _words(text: str, room: int) -> Iterator[tuple[str, str]]:
    """Each word with the spaces before it; one that no line could hold comes in pieces."""
    for gap, word in _WORDS.findall(text):
        if len(word) * 2 <= room:  # no character is wider than two cells
            yield gap, word
        else:
            for index, piece in enumerate(chop_cells(word, max(room, 2))):
                yield "" if index else gap, piece
