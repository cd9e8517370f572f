"""A blob's way between a connection and the disk."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from aiohttp import StreamReader

from fedquorum.net.blobs import PartialBlob
from fedquorum.net.http.packing import PACKED_BYTES, packed, read_packed

PIECE_BYTES = 1 << 18


@dataclass
class Counts:
    """Of transfers and their bytes, before any packing. They only rise, and on one thread."""

    sent: int = 0
    bytes_sent: int = 0
    received: int = 0
    bytes_received: int = 0


def pieces_of(
    file: IO[bytes], counts: Counts, is_packed: bool, most: float = PIECE_BYTES
) -> Iterator[tuple[int, bytes]]:
    """Each piece's size in the blob, and what is sent for it."""
    counts.sent += 1
    while piece := file.read(int(min(most, PACKED_BYTES if is_packed else PIECE_BYTES))):
        counts.bytes_sent += len(piece)
        yield len(piece), packed(piece) if is_packed else piece


async def read_into(
    partial: PartialBlob, body: StreamReader, counts: Counts, is_packed: bool
) -> None:
    """Up to its size, whatever the peer goes on to send."""
    counts.received += 1
    while missing := partial.size - partial.length:
        piece = (await read_packed(body))[:missing] if is_packed else await body.read(missing)
        if not piece:
            return
        counts.bytes_received += len(piece)
        partial.write(piece)
