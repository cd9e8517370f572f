"""A member broker on loopback, and clients that speak MQTT byte by byte."""

import asyncio
import functools
from contextlib import asynccontextmanager

from fedquorum.chain.spec import Signer
from fedquorum.net.credentials import log_in
from fedquorum.net.endpoint import Endpoint
from fedquorum.net.mqtt.broker import MemberBroker
from fedquorum.net.mqtt.client import Link
from fedquorum.net.mqtt.topics import largest_packet, topic
from fedquorum.net.routing import Audience
from fedquorum.sockets import listen
from tests.support.chain import make_keys, make_spec

KEYS = make_keys(5)
SPEC = make_spec(KEYS)
EVERYONE = topic(SPEC, Audience.EVERYONE)
PATIENCE = 20
ACCEPTED = b"\x20\x02\x00\x00"


def login_of(member, broker=0, spec=SPEC):
    return log_in(Signer(spec, KEYS[member]), broker)


def header(first, length):
    digits = [first]
    while True:
        length, digit = divmod(length, 128)
        digits.append(digit | (0x80 if length else 0))
        if not length:
            return bytes(digits)


def packet(first, body):
    return header(first, len(body)) + body


def text(value):
    return len(value).to_bytes(2) + value.encode()


def connect(username, password):
    """All use one client id, by which an ordinary broker would evict the session before."""
    return packet(
        0x10, text("MQTT") + b"\x04\xc2\x00\x0f" + b"".join(map(text, ("id", username, password)))
    )


def publish(name, data):
    return packet(0x30, text(name) + data)


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.005)


class Raw:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def expect(self, expected):
        assert await asyncio.wait_for(self.reader.readexactly(len(expected)), PATIENCE) == expected

    async def expect_end(self):
        try:
            assert await asyncio.wait_for(self.reader.read(), PATIENCE) == b""
        except ConnectionResetError:
            return

    async def subscribe(self, name, answer=0):
        self.writer.write(packet(0x82, b"\x00\x01" + text(name) + b"\x00"))
        await self.expect(b"\x90\x03\x00\x01" + bytes([answer]))

    async def expect_echo(self):
        self.writer.write(echo := publish(EVERYONE, b"still here"))
        await self.expect(echo)


class Served:
    def __init__(self, broker, port):
        self.broker, self.port, self.opened = broker, port, []

    def connections(self):
        return sum(map(len, self.broker.clients.values()))

    async def open(self, first=b"", tls=None):
        raw = Raw(*await asyncio.open_connection("127.0.0.1", self.port, ssl=tls))
        self.opened.append(raw)
        raw.writer.write(first)
        return raw

    async def member(self, index, tls=None):
        raw = await self.open(connect(*login_of(index)), tls)
        await raw.expect(ACCEPTED)
        await raw.subscribe(EVERYONE)
        return raw


@asynccontextmanager
async def serving(port=0, tls=None, spec=SPEC):
    listener = listen("127.0.0.1", port)
    served = Served(MemberBroker(spec, 0), listener.getsockname()[1])
    server = await served.broker.serve(listener, tls)
    try:
        yield served
    finally:
        server.close()
        for raw in served.opened:
            raw.writer.transport.abort()
        for client in [each for seated in served.broker.clients.values() for each in seated]:
            client.end()
        await until(lambda: not served.connections())
        assert not any(served.broker.subscribers.values())


@asynccontextmanager
async def linked(port, login=None, context=None, name=EVERYONE):
    """A running `Link`, with what it has received and what it has reported."""
    received, reports = [], []
    endpoint = Endpoint("127.0.0.1", port, *(login or login_of(1)), context, reports.append)
    link = Link(endpoint, [name], largest_packet(SPEC), received.append)
    task = asyncio.create_task(link.run())
    yield link, received, reports
    assert not task.done()
    task.cancel()


def in_event_loop(test):
    """Runs an async test, and fails it for what asyncio would only have printed."""

    @functools.wraps(test)
    def run(*arguments, **options):
        unhandled = []

        async def watched():
            loop = asyncio.get_running_loop()
            loop.set_exception_handler(lambda _, context: unhandled.append(context))
            await test(*arguments, **options)

        asyncio.run(watched())
        assert not unhandled

    return run
