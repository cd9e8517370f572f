import asyncio
import gc
from contextlib import asynccontextmanager

import psutil
import pytest

from fedquorum.errors import InputError
from fedquorum.net import tls
from fedquorum.net.mqtt import transport
from fedquorum.net.mqtt.transport import Endpoint, Link
from fedquorum.net.wire import LARGEST_MESSAGE
from tests.support.mqtt import ACCEPTED, EVERYONE, header, in_event_loop, login_of, serving, until

SUBSCRIBED = b"\x90\x03\x00\x01\x00"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(transport, "QUIET_SECONDS", 0)
    monkeypatch.setattr(transport, "FIRST_RECONNECT_SECONDS", 0.005)
    monkeypatch.setattr(transport, "LONGEST_RECONNECT_SECONDS", 0.01)


@asynccontextmanager
async def linked(port, login=None, context=None, name=EVERYONE):
    received, reports = [], []
    endpoint = Endpoint("127.0.0.1", port, *(login or login_of(1)), context, reports.append)
    link = Link(endpoint, [name], received.append)
    task = asyncio.create_task(link.run())
    yield link, received, reports
    assert not task.done()
    task.cancel()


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
        for message in (b"first", bytes(LARGEST_MESSAGE)):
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
        except (ConnectionError, asyncio.CancelledError):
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


@pytest.mark.parametrize("host", ["192.0.2.1", "broker.invalid", "127.0.0.1.invalid"])
def test_plain_text_goes_to_loopback_only(host):
    with pytest.raises(InputError, match="needs TLS"):
        Endpoint(host, 1883)
