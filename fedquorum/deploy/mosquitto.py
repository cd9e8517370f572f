"""Mosquitto configurations for validators that prefer it to the embedded broker."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from fedquorum.chain.spec import ChainSpec
from fedquorum.config.network import is_loopback, split_address
from fedquorum.deploy.key_folder import TLS_IDENTITY
from fedquorum.errors import RuleError
from fedquorum.files import write_durably
from fedquorum.net.mqtt.broker import CONNECTIONS_PER_MEMBER, UNREAD_BYTES
from fedquorum.net.mqtt.topics import largest_packet
from fedquorum.protocol.genesis import Hosts

MEMBERS = "mosquitto/members.pem"
PRESENT = "mosquitto.conf"
QUEUED_MESSAGES = 1 << 16

CONFIGURATION = """\
# Start it as the owner of the key, in the folder that holds genesis/ and keys/.
listener {listener}
tls_version tlsv1.3
certfile keys/{identity}
keyfile keys/{identity}
# Members log in with the certificates that the genesis names; nobody else can.
cafile {members}
require_certificate true
use_identity_as_username true
allow_anonymous false
set_tcp_nodelay true
{limits}
retain_available false
persistence false
"""
LIMITS = """\
max_packet_size {packet}
# Messages beyond this many that a client has not read are dropped. Their bytes are bounded only
# for all clients together: max_queued_bytes does not apply at QoS 0.
max_queued_messages {messages}
memory_limit {memory}"""
FORMAT_1_LIMITS = "max_packet_size 4194437\nmax_queued_bytes 67108864"


def mosquitto_files(spec: ChainSpec, hosts: Hosts) -> Mapping[str, bytes]:
    """By their paths in the genesis folder."""
    return _files(hosts, _limits(spec))


def write_present(keys: Path, spec: ChainSpec, validator: int) -> Path:
    """Once the members have changed: a configuration for them, beside the keys."""
    hosts = spec.genesis.hosts
    assert hosts
    hosts = replace(
        hosts, certificates=tuple(hosts.certificates[each] for each in spec.ids.values())
    )
    files = _files(hosts, _limits(spec), "keys/members.pem")
    write_durably(keys / "members.pem", files[MEMBERS])
    write_durably(keys / PRESENT, files[configuration_path(spec.validators.ids.index(validator))])
    return keys / PRESENT


def _limits(spec: ChainSpec) -> str:
    # As much as the embedded broker may hold.
    memory = len(spec.ids) * CONNECTIONS_PER_MEMBER * UNREAD_BYTES
    return LIMITS.format(packet=largest_packet(spec), messages=QUEUED_MESSAGES, memory=memory)


def check_mosquitto_files(folder: Path, spec: ChainSpec, hosts: Hosts) -> None:
    """Raise `RuleError` unless those that are there read as written, with either limits."""
    older = _files(hosts, FORMAT_1_LIMITS)
    for name, content in mosquitto_files(spec, hosts).items():
        path = folder / name
        if path.exists() and _lines(path.read_bytes()) not in map(_lines, (content, older[name])):
            raise RuleError(f"{name} is not what the genesis gives; edit only a copy of it")


def _lines(content: bytes) -> list[list[bytes]]:
    """A copy may end its lines another way, but not join a setting to the comment before it."""
    return [words for line in content.split(b"\n") if (words := line.split())]


def _files(hosts: Hosts, limits: str, members: str = f"genesis/{MEMBERS}") -> Mapping[str, bytes]:
    files = {MEMBERS: "".join(hosts.certificates).encode()}
    for index, address in enumerate(hosts.brokers):
        host, port = split_address(address)
        files[configuration_path(index)] = CONFIGURATION.format(
            listener=f"{port} {host}" if is_loopback(host) else port,
            identity=TLS_IDENTITY,
            members=members,
            limits=limits,
        ).encode()
    return files


def configuration_path(validator: int) -> str:
    return f"mosquitto/validator-{validator}.conf"
