import asyncio
import copy
import gc
from contextlib import asynccontextmanager, suppress

import psutil
import pytest

from fedquorum.chain.consensus.validators import ValidatorSet
from fedquorum.errors import InputError
from fedquorum.net import tls
from fedquorum.net.endpoint import Endpoint
from fedquorum.net.mqtt import broker, client, packets
from fedquorum.net.mqtt.transport import Transport
from fedquorum.net.routing import Audience, Route
from tests.support.mqtt import (
    ACCEPTED,
    EVERYONE,
    PATIENCE,
    SPEC,
    header,
    in_event_loop,
    linked,
    login_of,
    publish,
    serving,
    until,
)

SUBSCRIBED = b"\x90\x03\x00\x01\x00"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(client, "QUIET_SECONDS", 0)
    monkeypatch.setattr(client, "FIRST_RECONNECT_SECONDS", 0.005)
    monkeypatch.setattr(client, "LONGEST_RECONNECT_SECONDS", 0.01)


@pytest.fixture
def impatient_pings(monkeypatch):
    """A CONNECT announces whole seconds."""
    connect = packets.connect
    monkeypatch.setattr(packets, "connect", lambda name, password, _: connect(name, password, 1))
    monkeypatch.setattr(client, "KEEP_ALIVE_SECONDS", 0.05)


@pytest.fixture
def identities(tmp_path):
    made = {}
    for name in ("own", "other"):
        (path := tmp_path / name).write_bytes(tls.new_identity("same name"))
        made[name] = path, tls.certificate_in(path.read_bytes(), "same name")
    return made


@in_event_loop
async def test_a_link_tells_of_an_outage_once_and_comes_back(identities):
    path, pinned = identities["own"]
    async with serving() as served:
        port = served.port
    async with linked(port, context=tls.client_context(path, pinned)) as (link, received, reports):
        await link.tried.wait()
        await asyncio.sleep(0.1)
        assert reports == ["Connection refused"]
        for message in (b"first", bytes(SPEC.largest_message)):
            async with serving(port, tls.server_context(path)):
                await until(lambda: link.connected)
                assert reports[-1] == ""
                link.publish(EVERYONE, message)
                await until(lambda message=message: message in received)
            await until(lambda: not link.connected)


@pytest.mark.parametrize(
    ("served_as", "pins", "options", "problem"),
    [
        ("other", "own", {}, "its TLS certificate is not the one in the genesis"),
        ("own", "own", {"login": login_of(1, broker=1)}, "it refuses the login"),
        ("own", "own", {"name": "fedquorum/0/everyone"}, "it refuses this run's topics"),
        ("own", None, {}, "it hung up at the login"),
    ],
)
@in_event_loop
async def test_a_link_says_why_it_fails(identities, served_as, pins, options, problem):
    context = pins and tls.client_context(*identities[pins])
    async with (
        serving(tls=tls.server_context(identities[served_as][0])) as served,
        linked(served.port, context=context, **options) as (link, _, reports),
    ):
        await until(lambda: reports)
        assert reports[0].startswith(problem)
        assert not link.connected


@pytest.mark.parametrize(
    "answers",
    [
        [b"\x20\x02\x00\x05"],
        [b"\xff" * 8],
        [ACCEPTED, SUBSCRIBED + header(0x30, 200_000_000)],
        [ACCEPTED, SUBSCRIBED + b"\x30\x01\x00"],
        [ACCEPTED, SUBSCRIBED + b"\x30\x05\x00\x02\xff\xff!" + b"\x90\x01\x00"],
        [ACCEPTED, b"\x90\x03\x00\x01\x7f"],
    ],
    ids=["refusal", "noise", "oversized", "cut", "bad topic", "unknown code"],
)
@in_event_loop
async def test_a_lying_broker_is_left_and_no_socket_leaks(answers):
    """The broker never hangs up, so each new attempt shows that the link did."""
    left = []

    async def lie(reader, writer):
        try:
            for answer in answers:
                await reader.read(4096)
                writer.write(answer)
            await reader.read()
        except ConnectionError, asyncio.CancelledError:
            pass
        left.append(writer.close())

    server = await asyncio.start_server(lie, "127.0.0.1", 0)
    gc.disable()
    try:
        async with linked(server.sockets[0].getsockname()[1]):
            before = psutil.Process().num_fds()
            await until(lambda: len(left) >= 15)
            assert psutil.Process().num_fds() <= before + 4
    finally:
        gc.enable()
        server.close()


@asynccontextmanager
async def stalling(answers):
    """A broker that gives these answers, and then neither reads nor writes nor hangs up."""

    async def stall(reader, writer):
        with suppress(ConnectionError, asyncio.CancelledError):
            for answer in answers:
                await reader.read(4096)
                writer.write(answer)
            await asyncio.Future()
        writer.close()

    server = await asyncio.start_server(stall, "127.0.0.1", 0)
    yield server.sockets[0].getsockname()[1]
    server.close()


@pytest.mark.parametrize(
    ("answers", "secure"),
    [
        ([], True),
        ([], False),
        ([ACCEPTED], False),
        ([ACCEPTED, SUBSCRIBED], False),
        ([ACCEPTED, SUBSCRIBED + publish(EVERYONE, bytes(100))[:-1]], False),
    ],
    ids=["handshake", "login", "subscription", "ping", "half a packet"],
)
@in_event_loop
async def test_a_broker_that_falls_silent_is_left(impatient_pings, identities, answers, secure):
    context = tls.client_context(*identities["own"]) if secure else None
    async with stalling(answers) as port, linked(port, context=context) as (_, received, reports):
        await until(lambda: reports)
        assert (reports[0], received) == ("it does not answer", [])


@in_event_loop
async def test_what_a_broker_does_not_read_is_bounded(monkeypatch):
    monkeypatch.setattr(client, "UNSENT_BYTES_PER_LINK", 1 << 20)
    async with stalling([ACCEPTED, SUBSCRIBED]) as port, linked(port) as (link, _, _):
        await until(lambda: link.connected)
        for _ in range(200):
            link.publish(EVERYONE, bytes(1 << 18))
            await asyncio.sleep(0)
        assert 1 << 19 < link.unsent_bytes < 1 << 21


@in_event_loop
async def test_pings_keep_an_idle_link_open(impatient_pings, monkeypatch):
    pings, offer = [], broker.Connection.offer

    def count(connection, data):
        pings.extend([connection] if data == b"\xd0\x00" else [])
        offer(connection, data)

    monkeypatch.setattr(broker.Connection, "offer", count)
    async with serving() as served, linked(served.port):
        await until(lambda: any(pings.count(each) > 4 for each in pings))


@in_event_loop
async def test_all_that_was_published_has_arrived_after_a_flush(identities):
    path, pinned = identities["own"]
    spec, received = copy.copy(SPEC), []
    spec.validators = ValidatorSet([0])
    async with serving(tls=tls.server_context(path)) as served:
        endpoint = Endpoint(
            "127.0.0.1", served.port, *login_of(1), tls.client_context(path, pinned)
        )
        transport = Transport(spec, 1, [endpoint], received.append)
        task = asyncio.create_task(transport.run())
        await transport.wait_until_tried(PATIENCE)
        for _ in range(3):
            transport.publish(Audience.EVERYONE, bytes(SPEC.largest_message), Route.USUAL)
        await transport.flush(PATIENCE)
        assert received == [bytes(SPEC.largest_message)] * 3
        task.cancel()


@pytest.mark.parametrize("host", ["192.0.2.1", "broker.invalid", "127.0.0.1.invalid"])
def test_plain_text_goes_to_loopback_only(host):
    with pytest.raises(InputError, match="needs TLS"):
        Endpoint(host, 1883)
