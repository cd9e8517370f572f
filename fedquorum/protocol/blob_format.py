"""Named vectors as a safetensors file, in the one spelling that the library writes.

The library copies what it reads. These views let a mapped file stand in for a model in memory.
"""

from collections.abc import Mapping
from functools import lru_cache
from mmap import mmap
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from fedquorum.errors import RuleError
from fedquorum.protocol.encoding import Natural

Blob = bytes | mmap
Fields = Mapping[str, tuple[np.dtype[Any], int]]
"""Each vector's type and length."""

# In their order in a file, which leaves each vector aligned.
TYPES: dict[str, np.dtype[Any]] = {
    "I64": np.dtype("<i8"),
    "F64": np.dtype("<f8"),
    "F32": np.dtype("<f4"),
    "I8": np.dtype("i1"),
}
CODES = {dtype: code for code, dtype in TYPES.items()}
LONGEST_HEADER = 1024


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    dtype: Literal["I64", "F64", "F32", "I8"]
    shape: tuple[Natural]
    data_offsets: tuple[Natural, Natural]


def blob_of(vectors: Mapping[str, NDArray[Any]]) -> bytes:
    entries = _entries({name: (each.dtype, len(each)) for name, each in vectors.items()})
    return b"".join([_header(entries), *(np.ascontiguousarray(vectors[n]).data for n in entries)])


def size_of(fields: Fields) -> int:
    data = sum(dtype.itemsize * length for dtype, length in fields.values())
    return len(_header(_entries(fields))) + data


def vectors_in(blob: Blob) -> dict[str, NDArray[Any]]:
    """Views of the blob, or `RuleError`."""
    begin = 8 + min(int.from_bytes(blob[:8], "little"), LONGEST_HEADER)
    places = _places(bytes(blob[:begin]), len(blob))
    return {name: np.frombuffer(blob, *place) for name, place in places.items()}


# All of a run's blobs of one kind have the same header.
@lru_cache(maxsize=16)
def _places(header: bytes, size: int) -> dict[str, tuple[np.dtype[Any], int, int]]:
    """Each vector's type, length and first byte."""
    try:
        entries = msgspec.json.decode(header[8:], type=dict[str, _Entry])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RuleError(f"it is no readable safetensors file ({error})") from None
    fields = {name: (TYPES[each.dtype], each.shape[0]) for name, each in entries.items()}
    if header != _header(_entries(fields)) or size != size_of(fields):
        raise RuleError("it is no readable safetensors file (its header does not fit its data)")
    return {n: (*fields[n], len(header) + each.data_offsets[0]) for n, each in entries.items()}


def _entries(fields: Fields) -> dict[str, _Entry]:
    entries, end = {}, 0
    for name in sorted(fields, key=lambda name: (list(CODES).index(fields[name][0]), name)):
        dtype, length = fields[name]
        start, end = end, end + dtype.itemsize * length
        entries[name] = _Entry(CODES[dtype], (length,), (start, end))  # type: ignore[arg-type]
    return entries


def _header(entries: Mapping[str, _Entry]) -> bytes:
    text = msgspec.json.encode(entries)
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text
