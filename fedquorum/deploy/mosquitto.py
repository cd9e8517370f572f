"""Mosquitto configurations for validators that prefer it to the embedded broker."""

from collections.abc import Mapping

from fedquorum.config.network import is_loopback, split_address
from fedquorum.deploy.key_folder import TLS_IDENTITY
from fedquorum.net.mqtt.topics import LARGEST_PACKET
from fedquorum.protocol.genesis import Hosts

MEMBERS = "mosquitto/members.pem"
QUEUED_BYTES_PER_CLIENT = 1 << 26

CONFIGURATION = """\
# Start it as the owner of the key, in the folder that holds genesis/ and keys/.
listener {listener}
tls_version tlsv1.3
certfile keys/{identity}
keyfile keys/{identity}
# Members log in with the certificates that the genesis names; nobody else can.
cafile genesis/{members}
require_certificate true
use_identity_as_username true
allow_anonymous false
set_tcp_nodelay true
max_packet_size {packet}
max_queued_bytes {queued}
retain_available false
persistence false
"""


def mosquitto_files(hosts: Hosts) -> Mapping[str, bytes]:
    """By their paths in the genesis folder."""
    files = {MEMBERS: "".join(hosts.certificates).encode()}
    for index, address in enumerate(hosts.brokers):
        host, port = split_address(address)
        files[configuration_path(index)] = CONFIGURATION.format(
            listener=f"{port} {host}" if is_loopback(host) else port,
            identity=TLS_IDENTITY,
            members=MEMBERS,
            # Its limit counts the fixed header too.
            packet=LARGEST_PACKET + 5,
            queued=QUEUED_BYTES_PER_CLIENT,
        ).encode()
    return files


def configuration_path(validator: int) -> str:
    return f"mosquitto/validator-{validator}.conf"
