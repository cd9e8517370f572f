"""The part of MQTT 3.1.1 that nodes speak: log in, subscribe, ping, and publish at QoS 0.

A packet is one byte for its kind, the length of its body, and the body. Libraries for all of MQTT
take in whatever length a peer announces, so nodes read these few packets themselves.
"""

import asyncio
import socket
from collections.abc import Iterable, Mapping

CONNECT, CONNACK, PUBLISH, RETAINED = 0x10, 0x20, 0x30, 0x31
SUBSCRIBE, SUBACK, PINGREQ, PINGRESP = 0x82, 0x90, 0xC0, 0xD0
# The bodies of a CONNACK, and the answers in a SUBACK.
ACCEPTED, NOT_AUTHORIZED = b"\x00\x00", b"\x00\x05"
GRANTED, REFUSED = b"\x00", b"\x80"

READ_BUFFER_BYTES = 1 << 20
PACKETS_PER_TURN = 32

_PROTOCOL = b"\x00\x04MQTT\x04"
# A user name, a password and a clean session, but no will.
_LOGIN_FLAGS = b"\xc2"


class PacketError(ConnectionError):
    """The peer sent what no node or honest broker sends."""


class Reader:
    def __init__(self, stream: asyncio.StreamReader) -> None:
        self._stream = stream
        self._count = 0

    async def read(self, largest: Mapping[int, int]) -> tuple[int, str, bytes]:
        """The next packet's kind, its topic if it is a publication, and the rest of its body.

        `largest` has the kinds that are allowed, each with its greatest length.
        """
        self._count += 1
        if self._count % PACKETS_PER_TURN == 0:
            # A stream does not yield while it holds data, so a flood would starve other peers.
            await asyncio.sleep(0)
        kind, digit = await self._stream.readexactly(2)
        if kind not in largest:
            raise PacketError("it sent an unexpected packet")
        length, shift = digit & 0x7F, 7
        while digit & 0x80 and shift < 28:
            (digit,) = await self._stream.readexactly(1)
            length, shift = length | (digit & 0x7F) << shift, shift + 7
        if digit & 0x80 or length > largest[kind]:
            raise PacketError("it sent an oversized packet")
        topic = b""
        if kind in (PUBLISH, RETAINED):
            # Read apart, so that the data need not be copied out of the body.
            size = int.from_bytes(await self._stream.readexactly(min(2, length)))
            if (length := length - 2 - size) < 0:
                raise PacketError("it sent a topic that is longer than its packet")
            topic = await self._stream.readexactly(size)
        return kind, topic.decode(errors="replace"), await self._stream.readexactly(length)


def send_at_once(writer: asyncio.StreamWriter) -> None:
    """Nagle's algorithm would hold each vote back for the acknowledgement of the last."""
    writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def packet(kind: int, *body: bytes) -> bytes:
    header, length = bytearray((kind,)), sum(map(len, body))
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    header.append(length)
    return b"".join((header, *body))


def connect(username: str, password: str, keep_alive: int) -> bytes:
    """With an empty client id, for which the broker makes up its own."""
    fields = map(_text, ("", username, password))
    return packet(CONNECT, _PROTOCOL, _LOGIN_FLAGS, keep_alive.to_bytes(2), *fields)


def login_in(body: bytes) -> tuple[str, str]:
    """The user name and password of a CONNECT like a node's; empty for any other."""
    if not body.startswith(_PROTOCOL + _LOGIN_FLAGS):
        return "", ""
    _client_id, end = _text_in(body, 10)
    username, end = _text_in(body, end)
    return username, _text_in(body, end)[0]


def subscribe(topics: Iterable[str]) -> bytes:
    """A connection subscribes once, so the packet's id is always 1."""
    return packet(SUBSCRIBE, b"\x00\x01", *(_text(topic) + b"\x00" for topic in topics))


def topics_in(body: bytes) -> list[str]:
    """Those of a SUBSCRIBE, without the QoS that follows each."""
    topics, start = [], 2
    while start < len(body):
        topic, end = _text_in(body, start)
        topics.append(topic)
        start = end + 1
    return topics


def publish(topic: str, data: bytes) -> bytes:
    return packet(PUBLISH, _text(topic), data)


def _text_in(body: bytes, start: int) -> tuple[str, int]:
    """The text at `start`, and where it ends."""
    end = start + 2 + int.from_bytes(body[start : start + 2])
    if end > len(body):
        raise PacketError("it sent a field that is longer than its packet")
    return body[start + 2 : end].decode(errors="replace"), end


def _text(text: str) -> bytes:
    encoded = text.encode()
    return len(encoded).to_bytes(2) + encoded
