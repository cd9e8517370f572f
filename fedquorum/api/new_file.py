"""A text file that is written piece by piece, appears only when whole, and replaces nothing."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from fedquorum.errors import InputError


@contextmanager
def new_file(path: Path) -> Iterator[TextIO]:
    taken = InputError(f"{path} exists already; choose another --to")
    if os.path.lexists(path):
        raise taken
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        file = partial.open("x", encoding="utf-8", newline="")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        try:
            # The name may have been taken meanwhile.
            path.touch(exist_ok=False)
        except FileExistsError:
            raise taken from None
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
