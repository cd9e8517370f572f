"""Writing a file so that a crash leaves all of it or none."""

import os
from mmap import mmap
from pathlib import Path
from typing import BinaryIO


def write_durably(path: Path, content: bytes | mmap) -> None:
    with path.with_name(f".{path.name}.partial").open("wb") as file:
        file.write(content)
        move_durably(file, path)


def move_durably(file: BinaryIO, path: Path) -> None:
    """Give a file that is complete its name, in the same folder."""
    file.flush()
    os.fsync(file.fileno())
    Path(file.name).replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
