"""The written configuration under a real Mosquitto, and what a genesis folder may hold of it."""

import asyncio

import pytest

from fedquorum.deploy.genesis_folder import read_genesis
from fedquorum.deploy.key_folder import KeyFolder
from fedquorum.errors import InputError
from fedquorum.net import tls
from fedquorum.net.mqtt.topics import largest_packet
from tests.support.hosts import Parties, mosquitto
from tests.support.mqtt import EVERYONE, SPEC, Served, in_event_loop, linked, publish, until

FORMAT_1 = """\
# Start it as the owner of the key, in the folder that holds genesis/ and keys/.
listener {port} 127.0.0.1
tls_version tlsv1.3
certfile keys/tls.pem
keyfile keys/tls.pem
# Members log in with the certificates that the genesis names; nobody else can.
cafile genesis/mosquitto/members.pem
require_certificate true
use_identity_as_username true
allow_anonymous false
set_tcp_nodelay true
max_packet_size 4194437
max_queued_bytes 67108864
retain_available false
persistence false
"""


class Network:
    def __init__(self, path):
        self.folder = path / "a"
        self.port = Parties(path, ("a", "b"), 1, "rounds = 2").make_genesis().brokers["a"]
        self.file = self.folder / "genesis/mosquitto/validator-0.conf"
        self.texts = {"written": self.file.read_text(), "format 1": FORMAT_1.format(port=self.port)}
        self.tls = {
            name: tls.client_context(
                KeyFolder(path / name / "keys").identity,
                KeyFolder(self.folder / "keys").certificate,
            )
            for name in "ab"
        }

    def mosquitto(self, text):
        return mosquitto(self.folder, self.texts[text], self.port)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return Network(tmp_path_factory.mktemp("network"))


@pytest.mark.parametrize(("text", "all_arrive"), [("written", True), ("format 1", False)])
@in_event_loop
async def test_a_stalled_subscriber_gets_its_messages(network, text, all_arrive):
    sent = publish(EVERYONE, bytes(4000))
    with network.mosquitto(text):
        stalled = await Served(None, network.port).member(1, network.tls["b"])
        stalled.writer.transport.pause_reading()
        async with linked(network.port, context=network.tls["a"], name="other") as (link, _, _):
            await until(lambda: link.connected)
            for _ in range(5000):
                link.publish(EVERYONE, bytes(4000))
            link.ping_last()
            await until(lambda: not link.unanswered_pings)
        stalled.writer.transport.resume_reading()
        count = 0
        while await stalled.reader.readexactly(1) == sent[:1]:
            await stalled.expect(sent[1:])
            count += 1
            # An answer comes behind all that Mosquitto has kept. A full queue drops answers too.
            stalled.writer.write(b"\xc0\x00")
        stalled.writer.transport.abort()
    assert count >= 1000
    assert (count == 5000) == all_arrive


@pytest.mark.parametrize("text", ["written", "format 1"])
@in_event_loop
async def test_mosquitto_passes_the_largest_message_and_none_that_ends_a_link(network, text):
    with network.mosquitto(text):
        async with linked(network.port, context=network.tls["a"]) as (link, received, reports):
            await until(lambda: link.connected)
            sender = await Served(None, network.port).member(1, network.tls["b"])
            sender.writer.write(publish(EVERYONE, bytes(largest_packet(SPEC) - len(EVERYONE) - 1)))
            await asyncio.gather(sender.reader.read(), return_exceptions=True)
            sender.writer.transport.abort()
            link.publish(EVERYONE, bytes(SPEC.largest_message))
            await until(lambda: received)
            assert (received, reports) == ([bytes(SPEC.largest_message)], [])


@pytest.mark.parametrize("text", ["written", "format 1"])
def test_a_folder_may_hold_either_text_but_no_other(network, text):
    def read_with(content):
        network.file.write_bytes(content.encode())
        return read_genesis(network.folder / "genesis")

    good = network.texts[text]
    assert read_with(good).spec.hash == read_with(good.replace("\n", "\r\n") + "\r\n").spec.hash
    for tampered in (
        good + "plugin x.so\n",
        good.replace("anonymous false", "anonymous true"),
        good.replace("max_packet_size ", "max_packet_size 9"),
        good.replace("nobody else can.\n", "nobody else can. "),
        good.replace("nobody else can.\n", "nobody else can.\r"),
    ):
        with pytest.raises(InputError, match="not what the genesis gives"):
            read_with(tampered)
