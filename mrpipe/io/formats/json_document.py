"""A JSON file that holds one value, which is mostly an array. Its items are read one by one."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import accumulate
from typing import IO, Any

import msgspec

from mrpipe.errors import ReadError
from mrpipe.io.files.file import File
from mrpipe.io.files.lines import BLOCK, LONGEST, decoded, is_splittable

# A first line that is longer than this, and opens an array, is taken for the file's only line.
_LONGEST_FIRST_LINE = 4 * 2**20

_SPACE = r"[ \t\r\n]*"
_OPENING = re.compile(rf"\ufeff?{_SPACE}(\[{_SPACE})?")
_SEPARATOR = re.compile(rf"{_SPACE}(?:,{_SPACE}|(\]))")
_BETWEEN_OBJECTS = re.compile(rf"\}}({_SPACE},{_SPACE})\{{")
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_raw_decode = json.JSONDecoder().raw_decode

_COMMENT, _FENCE = ("//", "/*", "#"), "```"
_TRAILING_COMMA = "JSON allows no comma before a closing bracket"


def plain_cause(text: str, index: int, message: str) -> str:
    """The cause of the error that `json` reports at this index, for the usual slips of the hand.

    >>> plain_cause("[1, ]", 4, "Expecting value"), plain_cause("[x]", 1, "Expecting value")
    ('JSON allows no comma before a closing bracket', 'Expecting value')
    """
    rest = text[index:].lstrip()
    if rest.startswith(_COMMENT):
        return "JSON allows no comments"
    if rest.startswith(_FENCE):
        return "a Markdown code fence is not part of JSON"
    after_comma = text[:index].rstrip().endswith(",")
    if (after_comma and rest.startswith(("]", "}"))) or "trailing comma" in message:
        return _TRAILING_COMMA
    return message


@contextmanager
def _opened(file: File, encoding: str, errors: str) -> Iterator[IO[str]]:
    with file.open() as stream, decoded(file, stream, encoding, errors) as text:
        yield text


@lru_cache(maxsize=64)
def opening(file: File, encoding: str) -> str | None:
    """How the file's one array or object starts, such as "[{". `None` if it has one on each line.

    It holds one value if its first line leaves an array or object open, or is its only line.
    Comments are not counted, or else `skip=` could let pieces of that value pass for records.
    """
    with _opened(file, encoding, "replace") as text:
        lines = iter(lambda: text.readline(_LONGEST_FIRST_LINE), "")
        stripped = (line.lstrip("\ufeff").strip() for line in lines)
        filled = (line for line in stripped if line and not line.startswith((*_COMMENT, _FENCE)))
        first, second = next(filled, ""), next(filled, "")
    start = "".join((first[:BLOCK] + second[:1]).split(maxsplit=1))[:2]
    if start[:1] == "[" and (not second or len(first) > _LONGEST_FIRST_LINE - BLOCK):
        return start
    try:
        json.loads(first)
    except json.JSONDecodeError as error:
        return start if start[:1] in ("[", "{") and second and error.pos == len(first) else None
    except (ValueError, RecursionError):
        pass
    return None


def items(file: File, encoding: str, errors: str) -> Iterator[tuple[list[int], list[Any]]]:
    """The offsets and values of the array's items, a block at a time, or of the one object."""
    with _opened(file, encoding, errors) as text:
        reader = _Reader(file, text, encoding if is_splittable(encoding) else "utf-8")
        while (found := _OPENING.match(reader.held)) and found.end() == len(reader.held):
            if not reader.read_more():
                break
        assert found
        reader.drop(found.end())
        if not found[1]:
            while reader.read_more():
                pass
            value, end = reader.decode(0)
            yield [reader.offset], [value]
            reader.drop(end)
        elif reader.held.startswith("]"):
            reader.drop(1)
        else:
            yield from reader.array_items()
        while not reader.held.strip():
            reader.drop(len(reader.held))
            if not reader.read_more():
                return
        raise reader.broken(0, "more follows the end of the value")


class _Reader:
    """`held` is the text that was read and not yet used. It starts at byte `offset`, on `line`."""

    def __init__(self, file: File, text: IO[str], encoding: str) -> None:
        self.file, self.text, self.encoding = file, text, encoding
        self.held, self.offset, self.line = "", 0, 1

    def read_more(self) -> bool:
        if len(self.held) > LONGEST:
            raise self.broken(0, f"the value is longer than {LONGEST >> 20} MiB")
        more = self.text.read(max(BLOCK, len(self.held)))
        self.held += more
        return bool(more)

    def bytes_between(self, start: int, stop: int) -> int:
        if self.held.isascii():
            return stop - start
        return len(self.held[start:stop].encode(self.encoding, "replace"))

    def drop(self, count: int) -> None:
        self.offset += self.bytes_between(0, count)
        self.line += self.held.count("\n", 0, count)
        self.held = self.held[count:]

    def decode(self, index: int) -> tuple[Any, int]:
        try:
            return _raw_decode(self.held, index)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", str(error))
            raise self.broken(getattr(error, "pos", index), cause) from None

    def array_items(self) -> Iterator[tuple[list[int], list[Any]]]:
        while True:
            at_end = not self.read_more()
            yield self.like_objects()
            held, index, offset = self.held, 0, self.offset
            offsets, values = [], []
            while True:
                try:
                    value, end = _raw_decode(held, index)
                except (ValueError, RecursionError):
                    break
                after = _SEPARATOR.match(held, end)
                # The item or the spaces after it may go on in the text that is still to be read.
                if not after or (after.end() == len(held) and not after[1]):
                    break
                offsets.append(offset)
                values.append(value)
                offset += self.bytes_between(index, after.end())
                index = after.end()
                if after[1]:
                    yield offsets, values
                    return self.drop(index)
            yield offsets, values
            self.drop(index)
            if self.held.startswith("]"):
                raise self.broken(0, _TRAILING_COMMA)
            if at_end or (not values and self.is_beyond_repair()):
                raise self.broken(self.decode(0)[1], "Expecting ',' and an item, or ']'")

    def like_objects(self) -> tuple[list[int], list[Any]]:
        """Take many items at once, if they are objects with the same text between them.

        The text up to a gap parses as whole items only if that gap is between two of them. Where
        anything is unusual, this takes nothing, and `json` reads the items one by one.
        """
        if gap := self.encoding == "utf-8" and _BETWEEN_OBJECTS.search(self.held):
            stop = self.held.rfind(gap[0])
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                array, between = f"[{self.held[: stop + 1]}]".encode(), gap[1].encode()
                texts = _split_array(array)
                if between.join(texts) == array[1:-1]:
                    steps = map(len(between).__add__, map(len, texts[:-1]))
                    found = list(accumulate(steps, initial=self.offset)), msgspec.json.decode(array)
                    self.drop(stop + len(gap[0]) - 1)
                    return found
        return [], []

    def is_beyond_repair(self) -> bool:
        """Whether the next item fails so far from the end of `held` that more text cannot help."""
        try:
            rest = self.held[_raw_decode(self.held)[1] :].lstrip().removeprefix(",")
        except json.JSONDecodeError as error:
            rest = "" if error.msg.startswith("Unterminated") else self.held[error.pos :]
        except (ValueError, RecursionError):
            return True
        return len(rest.strip()) > len("-Infinity") + len(r"\ud83d\ude00")

    def broken(self, index: int, cause: str) -> ReadError:
        index = len(self.held) - len(self.held[index:].lstrip())
        line = self.line + self.held.count("\n", 0, index)
        return ReadError(
            f"{self.file}, line {line}, byte {self.offset + self.bytes_between(0, index):,}: this "
            f"is not one whole JSON value ({plain_cause(self.held, index, cause)}). Mend the file "
            "there. If it holds one value on each line, use read_jsonl."
        )
