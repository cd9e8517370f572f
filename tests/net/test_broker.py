import asyncio
import copy
import random
import socket
import tracemalloc

import pytest
from paho.mqtt import client as paho

from fedquorum.chain.keys import Key
from fedquorum.errors import InputError
from fedquorum.net import tls
from fedquorum.net.mqtt import broker, packets
from fedquorum.net.mqtt.topics import largest_packet
from fedquorum.sockets import listen
from tests.support.chain import make_spec
from tests.support.mqtt import (
    EVERYONE,
    KEYS,
    SPEC,
    connect,
    header,
    in_event_loop,
    linked,
    login_of,
    packet,
    publish,
    serving,
    text,
    until,
)

NOT_AUTHORIZED = b"\x20\x02\x00\x05"
PING = b"\xc0\x00"


@pytest.mark.parametrize(
    "login",
    [
        (Key().address, login_of(1)[1]),
        (KEYS[1].address, "not even hexadecimal"),
        (KEYS[1].address, login_of(2)[1]),
        login_of(1, broker=1),
        login_of(1, spec=make_spec(KEYS, seed=1)),
    ],
    ids=["stranger", "no signature", "another member's", "another broker's", "another run's"],
)
@in_event_loop
async def test_a_wrong_login_is_refused_and_evicts_nobody(login):
    async with serving() as served:
        member = await served.member(1)
        for _ in range(broker.CONNECTIONS_PER_MEMBER + 1):
            stranger = await served.open(connect(*login) + publish(EVERYONE, b"let me in"))
            await stranger.expect(NOT_AUTHORIZED)
            await stranger.expect_end()
        await member.expect_echo()


@in_event_loop
async def test_only_the_runs_own_topics_can_be_subscribed():
    async with serving() as served:
        member = await served.member(1)
        for name in (
            "#",
            "fedquorum/+/everyone",
            f"{EVERYONE}/#",
            "$SYS/#",
            "fedquorum/0/everyone",
        ):
            await member.subscribe(name, 0x80)
        await member.expect_echo()
        member.writer.write(publish(name, b"goes nowhere"))
        await member.expect_end()


@pytest.mark.parametrize(
    "first", [header(0x10, 2000), publish(EVERYONE, b"x"), b"GET / HTTP/1.1" * 9]
)
@in_event_loop
async def test_anything_but_a_small_login_ends_a_new_connection(first):
    async with serving() as served:
        member = await served.member(1)
        await (await served.open(first)).expect_end()
        await member.expect_echo()


@pytest.mark.parametrize(
    "sent",
    [
        header(0x30, largest_packet(SPEC) + 1),
        header(0x82, 2000),
        b"\x30\xff\xff\xff\xff\xff",
        publish("#", b"to all topics"),
        packet(0x30, b"\xff\xffshort"),
        packet(0x34, text(EVERYONE) + b"\x00\x01exactly once"),
        packet(0x31, text(EVERYONE) + b"retained"),
    ],
    ids=["oversized", "long request", "no length", "wildcard", "cut topic", "QoS 2", "retained"],
)
@in_event_loop
async def test_a_bad_packet_cuts_off_its_sender_alone(sent):
    async with serving() as served:
        sender, other = await served.member(1), await served.member(2)
        sender.writer.write(sent)
        await sender.expect_end()
        await other.expect_echo()
        assert served.connections() == 1


@in_event_loop
async def test_what_is_sent_just_before_leaving_arrives_but_not_half_a_packet():
    async with serving() as served:
        sender, other = await served.member(1), await served.member(2)
        sent = b"".join(publish(EVERYONE, b"%d" % number) for number in range(100))
        sent += publish(EVERYONE, bytes(SPEC.largest_message))
        sender.writer.write(sent + publish(EVERYONE, bytes(1000))[:500])
        sender.writer.write_eof()
        await other.expect(sent)
        await until(lambda: served.connections() == 1)
        await other.expect_echo()


@in_event_loop
async def test_a_genesis_can_allow_larger_messages():
    spec = copy.copy(SPEC)
    spec.largest_message = 2 * SPEC.largest_message
    async with serving(spec=spec) as served:
        member = await served.member(1)
        member.writer.write(sent := publish(EVERYONE, bytes(spec.largest_message)))
        await member.expect(sent)


@in_event_loop
async def test_a_flood_of_small_packets_lets_other_members_take_turns():
    async with serving() as served:
        flooder, other = await served.member(1), await served.member(2)
        flood, urgent = publish(EVERYONE, b"flood!"), publish(EVERYONE, b"urgent")
        flooder.writer.write(flood * 1000)
        other.writer.write(urgent)
        assert urgent in await other.reader.readexactly(200 * len(flood))


def test_damaged_packets_raise_nothing_but_a_packet_error():
    chance = random.Random(0)
    parsers = {
        packets.login_in: connect(*login_of(1))[3:],
        packets.topics_in: b"\x00\x01" + 3 * (text(EVERYONE) + b"\x00"),
    }
    for parse, valid in parsers.items():
        assert all(parse(valid))
        refused = 0
        for _ in range(2000):
            body = bytearray(valid[: chance.randint(1, len(valid))])
            body[chance.randrange(len(body))] = chance.randrange(256)
            try:
                parse(bytes(body))
            except packets.PacketError:
                refused += 1
        assert 0 < refused < 2000


@in_event_loop
async def test_a_stock_client_and_a_link_hear_each_other():
    sizes, heard = [0, 100, 200, 1 << 14, 1 << 21], []
    stock = paho.Client(paho.CallbackAPIVersion.VERSION2)
    stock.username_pw_set(*login_of(2))
    stock.on_connect = lambda *_: stock.subscribe([(EVERYONE, 0), ("#", 0)])
    stock.on_subscribe = lambda _, __, ___, answers, ____: heard.append(answers)
    stock.on_message = lambda _, __, message: heard.append(message.payload)
    async with serving() as served, linked(served.port) as (link, received, _):
        stock.connect_async("127.0.0.1", served.port)
        stock.loop_start()
        try:
            await until(lambda: link.connected and heard)
            assert heard.pop() == [0, 0x80]
            for size in sizes:
                link.publish(EVERYONE, bytes(size))
                stock.publish(EVERYONE, bytes(size))
            await until(lambda: len(heard) == len(received) == 2 * len(sizes))
        finally:
            stock.disconnect()
            await asyncio.to_thread(stock.loop_stop)
    assert sorted(heard) == sorted(received) == sorted(map(bytes, 2 * sizes))


@in_event_loop
async def test_both_ends_turn_nagles_algorithm_off(monkeypatch):
    made, create = [], socket.create_connection
    monkeypatch.setattr(
        socket, "create_connection", lambda *to: made.append(create(*to)) or made[0]
    )
    async with serving() as served, linked(served.port) as (link, _, _):
        await until(lambda: link.connected)
        (client,) = served.broker.clients[KEYS[1].address]
        for end in (*made, client.tcp.get_extra_info("socket")):
            assert end.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


@pytest.fixture(params=["plain", "tls"])
def contexts(request, tmp_path):
    if request.param == "plain":
        return None, None
    (identity := tmp_path / "tls.pem").write_bytes(tls.new_identity("own"))
    pinned = tls.certificate_in(identity.read_bytes(), "own")
    return tls.server_context(identity), tls.client_context(identity, pinned)


@in_event_loop
async def test_a_client_that_does_not_read_holds_nobody_up(monkeypatch, contexts):
    monkeypatch.setattr(broker, "UNREAD_BYTES", 1 << 20)
    async with serving(tls=contexts[0]) as served:
        deaf, sender = [await served.member(index, contexts[1]) for index in (1, 2)]
        deaf.writer.transport.pause_reading()
        message = publish(EVERYONE, bytes(1 << 18))
        tracemalloc.start()
        try:
            for _ in range(200):
                sender.writer.write(message)
                await sender.expect(message)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert peak < 200 * len(message) / 5
        deaf.writer.write(b"\xe0\x00")
        await until(lambda: served.connections() == 1)


@in_event_loop
async def test_those_who_never_log_in_make_room_and_are_dropped(monkeypatch, contexts):
    monkeypatch.setattr(broker, "WAITING_STRANGERS", 3)
    async with serving(tls=contexts[0]) as served:
        member = await served.member(1, contexts[1])
        strangers = [await served.open() for _ in range(20)]
        await strangers[11].expect_end()
        assert served.connections() == 1 + len(KEYS) + 3
        await served.member(2, contexts[1])
        await member.expect_echo()
        monkeypatch.setattr(broker, "LOGIN_SECONDS", 0.05)
        await (await served.open()).expect_end()


@in_event_loop
async def test_a_members_newest_connections_count_until_they_fall_silent(monkeypatch):
    async with serving() as served:
        oldest, *_, newest = [await served.member(1) for _ in range(5)]
        await oldest.expect_end()
        monkeypatch.setattr(broker, "IDLE_SECONDS", 0.05)
        newest.writer.write(PING)
        await newest.expect(b"\xd0\x00")
        await newest.expect_end()
        await until(lambda: served.connections() == 3)


@in_event_loop
async def test_plain_text_is_served_on_loopback_only():
    class Elsewhere:
        def getsockname(self):
            return "192.0.2.1", 1883

    with pytest.raises(InputError, match="needs TLS"):
        await broker.MemberBroker(SPEC, 0).serve(Elsewhere(), None)


def test_a_port_in_use_is_named():
    with listen("127.0.0.1", 0) as first:
        port = first.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port}: Address already in use"):
            listen("127.0.0.1", port)
