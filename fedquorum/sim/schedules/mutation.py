"""A liar that changes, pads and signs again any field of any message, however deep it lies."""

from collections.abc import Callable
from random import Random
from typing import Any

import msgspec
from msgspec import Raw

from fedquorum.chain.consensus.pbft import digest_of
from fedquorum.chain.spec import Signer
from fedquorum.protocol.encoding import encode
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.scoring.fixed import LIMIT

# Hashing megabytes is slow, and one such message does as much harm as many.
MOST_LARGE_PADDINGS = 3
EDGES = (0, 1, -1, 2, 127, 1024, 2**32, LIMIT, LIMIT + 1, -LIMIT, 2**63 - 1, 2**64 - 1)
OTHER_TYPES: tuple[Any, ...] = (None, True, 0, 0.5, b"", "", [], {}, [[[]]], "0" * 64, bytes(32))
KIND, HEIGHT, VIEW, SENDER, BODY, SIGNATURE, PROOF = range(len(Signed.__struct_fields__))

Fields = list[Any]


class Mutator:
    """It knows only that a message is nested MessagePack, and how a signed one looks."""

    def __init__(self, signer: Signer, random: Random) -> None:
        self._signer, self._random = signer, random
        self._large_paddings = 0
        self._room = 0

    def mutated(self, data: bytes) -> bytes:
        self._room = self._signer.spec.limits.message - len(data)
        return encode(self._descend(msgspec.msgpack.decode(data)))

    def _descend(self, value: Any) -> Any:
        """Change one value at or below this one."""
        draw = self._random
        if _is_signed(value) and draw.random() < 0.95:
            fields = list(value)
            inner = [place for place in (BODY, PROOF) if fields[place]]
            place = draw.choice(inner) if inner and draw.random() < 0.8 else draw.randrange(7)
            fields[place] = self._descend(fields[place])
            return fields if place == SIGNATURE else self._signed_again(fields)
        if isinstance(value, bytes) and (nest := _nest_in(value)) and draw.random() < 0.9:
            return encode(self._descend(nest))
        # Maps are rare, and the one thing that can be padded to any length and mean the same.
        if isinstance(value, dict) and draw.random() < 0.3:
            return self._padded(value)
        if isinstance(value, list | dict) and value and draw.random() < 0.7:
            keys = list(value if isinstance(value, dict) else range(len(value)))
            (key,) = draw.choices(keys, [3 if value[key] else 1 for key in keys])
            changed = value.copy()
            changed[key] = self._descend(value[key])
            return changed
        return draw.choice((self._changed, self._changed, self._padded))(value)

    def _signed_again(self, fields: Fields) -> Fields:
        try:
            message = msgspec.convert(fields, Signed, builtin_types=(bytes,))
        except msgspec.ValidationError, TypeError:
            return fields
        if message.sender != self._signer.index:
            return fields
        body, proof = message.body, _nest_in(message.proof)
        # A proposal signs the digest of its block.
        if message.kind is Kind.PRE_PREPARE and isinstance(proof, list) and proof:
            body = digest_of(proof[0]) if isinstance(proof[0], bytes) else body
        again = self._signer.sign(message.kind, message.height, body, message.view, message.proof)
        return list(msgspec.structs.astuple(again))

    def _changed(self, value: Any) -> Any:
        draw = self._random
        if draw.random() < 0.15:
            return draw.choice(OTHER_TYPES)
        if isinstance(value, bool):
            return not value
        if isinstance(value, int):
            near = max(-LIMIT, min(LIMIT, value)) + draw.choice((-2, -1, 1, 2))
            return draw.choice(EDGES) if draw.random() < 0.4 else near
        if isinstance(value, dict):
            return dict(draw.sample(list(value.items()), len(value) // 2)) | {"other": [0]}
        if isinstance(value, list):
            small = [draw.randrange(12) for _ in range(draw.randint(1, 3))]
            changes: tuple[Callable[[], Fields], ...] = (
                lambda: value[:-1],
                lambda: value[::-1],
                lambda: value + value[-1:],
                lambda: value + sorted(small),
            )
            return draw.choice(changes)()
        if isinstance(value, bytes | str) and value:
            place = draw.randrange(len(value))
            other: Any = draw.choice("0a") if isinstance(value, str) else draw.randbytes(1)
            return value[:place] + other * draw.randint(0, 1) + value[place + 1 :]
        return draw.choice((*OTHER_TYPES, *EDGES))

    def _padded(self, value: Any) -> Any:
        """Longer, and where MessagePack allows it, with the same meaning."""
        draw = self._random
        size = draw.choice((1, 8, 300))
        if self._large_paddings < MOST_LARGE_PADDINGS and draw.random() < 0.3:
            self._large_paddings += 1
            size = max(1, self._room - 64) // draw.choice((1, 1, 2))
        if isinstance(value, dict) and value:
            pairs = [encode(key) + encode(item) for key, item in value.items()]
            repeats = 1 + size // len(pairs[0])
            head = b"\xdf" + (len(pairs) + repeats - 1).to_bytes(4)
            return Raw(head + pairs[0] * repeats + b"".join(pairs[1:]))
        if isinstance(value, list):
            item = encode(value[-1] if value else 0)
            repeats = size // len(item)
            head = b"\xdd" + (len(value) + repeats).to_bytes(4)
            return Raw(head + b"".join(map(encode, value)) + item * repeats)
        if isinstance(value, bytes):
            return value + bytes(size)
        if isinstance(value, str):
            return value + "0" * size
        if isinstance(value, int) and value >= 0:
            return Raw(b"\xcf" + value.to_bytes(8))
        return bytes(size)


def _nest_in(content: bytes) -> Any:
    """The list or map that these bytes encode, if they do."""
    try:
        value = msgspec.msgpack.decode(content)
        # Random bytes may spell a map whose keys are no strings, which cannot be written again.
        encode(value)
    except msgspec.DecodeError, UnicodeDecodeError, TypeError:
        return None
    return value if isinstance(value, list | dict) else None


def _is_signed(value: Any) -> bool:
    return (
        isinstance(value, list)
        and len(value) == len(Signed.__struct_fields__)
        and isinstance(value[SIGNATURE], bytes)
    )
