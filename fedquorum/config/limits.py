"""How large settings may be. They are checked before a parser or a message has to hold them."""

import re
from collections.abc import Iterable, Mapping
from itertools import count
from numbers import Integral
from os import PathLike
from typing import Any

from fedquorum.errors import InputError

LARGEST_FILE = 1 << 20
DEEPEST_NESTING = 16
MOST_VALUES = 100_000
LONGEST_TEXT = 4096
MOST_DIGITS = 100

# No closing quote is required, so that no match fails and is tried again further on.
_TEXT_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]+|\\.?|"(?!""))*"{0,5}'
    r"|'''(?:[^']+|'(?!''))*'{0,5}"
    r'|"(?:[^"\\\n]+|\\.)*"?'
    r"|'[^'\n]*'?"
    r"|#[^\n]*",
    re.DOTALL,
)


def check_toml(text: str, source: str) -> None:
    """The parser recurses for each bracket, and needs the square of a key's parts in memory."""
    bare = _TEXT_OR_COMMENT.sub("", text)
    if sum(map(bare.count, "=,.[{")) > MOST_VALUES:
        raise _too_many(source)
    depth = 0
    for bracket in re.findall(r"[\[\]{}]", bare):
        depth = max(0, depth + (1 if bracket in "[{" else -1))
        _check_depth(depth, source)
    for piece in re.split(r"[=,\n\[\]{}]", bare):
        _check_depth(piece.count(".") + 1, source)
    if max(map(len, re.findall(r"\w+", bare)), default=0) > MOST_DIGITS:
        raise InputError(
            f"{source} has a number or key longer than the limit of {MOST_DIGITS} characters"
        )


def bounded(value: object, source: str) -> Any:
    """A value within the limits, with dicts and lists for its containers and text for paths."""
    values = count(1)

    def plain(item: object, depth: int) -> Any:
        _check_depth(depth, source)
        if next(values) > MOST_VALUES:
            raise _too_many(source)
        if isinstance(item, str | PathLike):
            return _text(str(item), source)
        if isinstance(item, Mapping):
            return {
                _text(str(plain(key, depth + 1)), source): plain(each, depth + 1)
                for key, each in item.items()
            }
        if isinstance(item, Iterable):
            return [plain(each, depth + 1) for each in item]
        if isinstance(item, Integral) and abs(int(item)) >= 10**MOST_DIGITS:
            raise InputError(f"{source} has a number longer than the limit of {MOST_DIGITS} digits")
        return item

    return plain(value, 0)


def key_parts(key: str) -> list[str]:
    parts = _text(key, "a setting's name").split(".")
    _check_depth(len(parts), shortened(key))
    return parts


def shortened(text: str) -> str:
    """For a message that quotes what the user typed."""
    return text if len(text) <= 200 else f"{text[:40]}... ({len(text):,} characters)"


def _text(text: str, source: str) -> str:
    if len(text) > LONGEST_TEXT:
        raise InputError(f"{source} is longer than the limit of {LONGEST_TEXT} characters")
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError(f"{source} holds a NUL, or bytes that are not UTF-8: {shortened(text)!r}")
    return text


def _check_depth(depth: int, source: str) -> None:
    if depth > DEEPEST_NESTING:
        raise InputError(f"{source} nests deeper than the limit of {DEEPEST_NESTING}")


def _too_many(source: str) -> InputError:
    return InputError(f"{source} has more than the limit of {MOST_VALUES:,} keys and values")
