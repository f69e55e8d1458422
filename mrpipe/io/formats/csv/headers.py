"""Where a CSV file's table starts, what parts its cells, and which cell is which column."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, dropwhile, islice
from typing import TypeAlias

from mrpipe.io.formats.csv.quoting import Dialect, Malformed, parser
from mrpipe.text import show

_DELIMITERS = ",;\t|"
_SEARCHED_LINES = 1000
# Each split looks for the header, so long lines must not make it read the whole file.
_SEARCHED_BYTES = 2**20
_WITNESSES = 20

# The offsets and the text of a file's first lines.
Sample: TypeAlias = Sequence[tuple[int, str]]
Row: TypeAlias = tuple[int, list[str]]


@dataclass(frozen=True)
class Layout:
    """The table begins at `start`. A row has `width` cells, and up to `spare` more, all blank."""

    dialect: Dialect
    start: int
    positions: dict[str, int]
    width: int
    spare: int = 0


def bare_name(name: str) -> str:
    """A column's name without the case and the spaces that matching ignores."""
    return " ".join(name.split()).casefold()


def _rows(sample: Sample, delimiter: str) -> Iterator[Row]:
    # Not strict, because a title may hold any quotes, and the delimiter is only on trial.
    reader = parser().reader((text for _, text in sample), delimiter=delimiter)
    line = 0
    for cells in reader:
        if "".join(cells).strip():
            yield sample[line][0], cells
        line = reader.line_num


def _is_empty(marks: str, line: tuple[int, str]) -> bool:
    cells = (line[1].split(mark) for mark in marks)
    return any(all(cell.strip() in ("", '""') for cell in row) for row in cells)


def _sample(lines: Iterator[tuple[int, str]]) -> Sample:
    sample = list(islice(lines, 3))
    for line in islice(lines, _SEARCHED_LINES - len(sample)):
        if line[0] - sample[0][0] > _SEARCHED_BYTES:
            break
        sample.append(line)
    return sample


def find_layout(
    lines: Iterator[tuple[int, str]],
    wanted: Sequence[str] | None,
    header: Sequence[str] | None,
    given: str | None,
) -> Layout | None:
    """The layout of a file, from its lines and their offsets. `None` if it has only empty rows."""
    top = list(islice(lines, 1))
    if top and (hint := re.fullmatch(r'sep=([^"\r\n])[\r\n]*', top[0][1])):  # Excel's own
        top, given = [], given or hint[1]
    marks = given or _DELIMITERS
    sample = _sample(dropwhile(partial(_is_empty, marks), chain(top, lines)))
    heads = {mark: row for mark in marks for row in islice(_rows(sample, mark), 1)}
    if not sample:
        return None
    if not heads:
        raise Malformed(sample[0][0], "the first rows hold nothing but quotes and spaces.")
    if header:
        heads = {m: row for m, row in heads.items() if len(row[1]) == len(header)} or heads
    elif wanted:
        heads = _search(sample, heads, wanted)
    delimiter = _choose(sample, heads)
    start, cells = heads[delimiter]
    if header:
        return Layout(Dialect(delimiter), start, _positions(header, wanted, start), len(header))
    if "\0" in "".join(cells):
        raise Malformed(start, "the header holds NUL. For UTF-16, pass encoding='utf-16-le'.")
    if len(cells) == 1 and not given:
        _refuse_title(sample, start)
    width = max(index for index, cell in enumerate(cells, 1) if cell.strip())
    found = _positions(cells[:width], wanted, start)
    dialect = Dialect(delimiter, bool(wanted) and _is_spaced(sample, delimiter, start))
    return Layout(dialect, start, found, width, len(cells) - width)


def _search(sample: Sample, marks: Iterable[str], wanted: Sequence[str]) -> dict[str, Row]:
    """The first row that has all the names, under each delimiter that shows them there."""
    names = set(map(bare_name, wanted))
    heads: dict[str, Row] = {}
    earliest = sample[-1][0]
    nearest: tuple[tuple[int, int], Row] = (-1, 0), (0, [])
    for mark in marks:
        for start, cells in _rows(sample, mark):
            if start > earliest:
                break
            shared = len(names.intersection(map(bare_name, cells)))
            if shared == len(names):
                heads[mark], earliest = (start, cells), start
            elif (shared, len(cells)) > nearest[0]:
                nearest = (shared, len(cells)), (start, cells)
    if heads:
        return {mark: row for mark, row in heads.items() if row[0] == earliest}
    start, cells = nearest[1]
    absent = ", ".join(show(n) for n in wanted if bare_name(n) not in map(bare_name, cells))
    raise Malformed(
        start,
        f"no header in the first {_SEARCHED_LINES:,} lines or 1 MiB has {absent}. "
        f"The nearest is this row: {show(tuple(cells))}. Check columns=, delimiter= and encoding=, "
        "or pass header=[names] if the file has none.",
    )


def _widths(sample: Sample, delimiter: str, after: int) -> list[int]:
    widths = (len(cells) for start, cells in _rows(sample, delimiter) if start > after)
    return list(islice(widths, _WITNESSES))


def _is_spaced(sample: Sample, delimiter: str, start: int) -> bool:
    """Whether a space follows each delimiter, in the header and in the rows below it."""
    texts = islice((text for at, text in sample if at >= start), _WITNESSES)
    unquoted = [re.sub(r'"[^"]*"', "", text) for text in texts]
    cells = (cell for text in unquoted for cell in text.split(delimiter)[1:] if cell.strip())
    return f"{delimiter} " in unquoted[0] and all(cell.startswith(" ") for cell in cells)


def _choose(sample: Sample, heads: dict[str, Row]) -> str:
    shown = {mark: row for mark, row in heads.items() if len(row[1]) > 1}
    if len(shown) < 2:
        return next(iter(shown or heads))
    # The rows below agree with the right one, and a wrong one leaves a name's quotes behind.
    scores = {
        mark: (
            _widths(sample, mark, start).count(len(cells)),
            -sum(cell.endswith('"') for cell in cells),
        )
        for mark, (start, cells) in shown.items()
    }
    best = [mark for mark in shown if scores[mark] == max(scores.values())]
    if len(best) > 1:
        marks = " or ".join(map(repr, best))
        raise Malformed(shown[best[0]][0], f"the delimiter could be {marks}. Pass delimiter=.")
    return best[0]


def _refuse_title(sample: Sample, start: int) -> None:
    for mark in _DELIMITERS:
        widths = _widths(sample, mark, start)
        if widths and (2 * widths.count(1) < len(widths) or 1 not in widths[-2:]):
            raise Malformed(
                start,
                f"this row is one cell, but those below are parted by {mark!r}. If it is a title, "
                "name two or more columns with columns=. If there is one column, pass delimiter=.",
            )


def _positions(cells: Sequence[str], wanted: Sequence[str] | None, start: int) -> dict[str, int]:
    """Which cell of a row holds each column. An exact name wins over one in another case."""
    if wanted is None:
        found = {name: index for index, name in enumerate(cells)}
        repeated = [name for name, count in Counter(cells).items() if count > 1]
    else:
        bare = list(map(bare_name, cells))
        matches = {
            name: [index for index, cell in enumerate(cells) if cell == name]
            or [index for index, cell in enumerate(bare) if cell == bare_name(name)]
            for name in wanted
        }
        found = {name: indexes[0] for name, indexes in matches.items()}
        repeated = [name for name, indexes in matches.items() if len(indexes) > 1]
    if repeated:
        raise Malformed(
            start,
            f"the header has the name {show(repeated[0])} more than once. Rename one, or pick "
            "other columns with columns=, which also passes over a title.",
        )
    return found
