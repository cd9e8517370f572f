"""Lossless compression of a blob's pieces, for the links between hosts.

Floats do not compress as they lie. Each one's sign and exponent do, once the bytes are sorted by
their place in a float.
"""

from asyncio import IncompleteReadError
from compression.zstd import DecompressionParameter, ZstdCompressor, ZstdDecompressor, ZstdError

from aiohttp import StreamReader

ENCODING = "zstd-planes"
# A transfer's progress shows only in whole pieces, so a slow link needs small ones.
PACKED_BYTES = 1 << 15
PLANES = 4
LENGTH_BYTES = 4
# It bounds the memory that a peer's frame can ask for.
_WINDOW: dict[int, int] = {DecompressionParameter.window_log_max: 20}


def packed(piece: bytes) -> bytes:
    """A length and a Zstandard frame, in which each plane is a block with a code of its own."""
    frame = ZstdCompressor(level=1)
    blocks = [frame.compress(piece[at::PLANES], frame.FLUSH_BLOCK) for at in range(PLANES)]
    data = b"".join([*blocks, frame.flush()])
    return len(data).to_bytes(LENGTH_BYTES) + data


async def read_packed(body: StreamReader) -> bytes:
    """The next piece. Nothing, if the body has ended or holds something else."""
    try:
        length = int.from_bytes(await body.readexactly(LENGTH_BYTES))
        if length > 2 * PACKED_BYTES:
            return b""
        frame = await body.readexactly(length)
        planes = ZstdDecompressor(options=_WINDOW).decompress(frame, PACKED_BYTES)
    except IncompleteReadError, ZstdError:
        return b""
    piece, start = bytearray(len(planes)), 0
    for at in range(PLANES):
        end = start + len(range(at, len(planes), PLANES))
        piece[at::PLANES], start = planes[start:end], end
    return bytes(piece)
