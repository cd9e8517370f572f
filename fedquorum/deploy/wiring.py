"""How a party's node reaches the brokers: always over TLS, to the certificates in the genesis."""

import socket
from collections.abc import Callable
from functools import partial

from fedquorum.config.network import split_address
from fedquorum.deploy.membership import Membership
from fedquorum.errors import InputError
from fedquorum.net.mqtt.credentials import log_in
from fedquorum.net.mqtt.transport import Endpoint, report_link
from fedquorum.net.tls import client_context, server_context
from fedquorum.node.process import Wiring
from fedquorum.sockets import listen

LOOPBACK_OF_ANY = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def _brokers(member: Membership) -> dict[int, str]:
    return dict(zip(member.run.spec.validators, member.hosts.brokers, strict=True))


def listen_for_members(member: Membership, address: str | None) -> socket.socket:
    """Bind the address on the validator's card, unless another is given."""
    try:
        return listen(*split_address(address or _brokers(member)[member.signer.index]))
    except ValueError as error:
        raise InputError(f"--listen: {error}") from None
    except InputError as error:
        raise InputError(
            f"{error}. Behind a port forward, add --listen HOST:PORT; "
            "if Mosquitto serves there, add --external-broker"
        ) from None


def wiring_of(
    member: Membership, listener: socket.socket | None, notice: Callable[[str], None]
) -> Wiring:
    signer, identity = member.signer, member.keys.identity
    endpoints = []
    for broker, address in _brokers(member).items():
        host, port = split_address(address)
        if listener and broker == signer.index:
            # Many routers do not lead a host's public address back to it.
            host, port = listener.getsockname()[:2]
        endpoints.append(
            Endpoint(
                LOOPBACK_OF_ANY.get(host, host),
                port,
                *log_in(signer, broker),
                client_context(identity, member.hosts.certificates[broker]),
                partial(report_link, notice, signer.spec.name(broker), address),
            )
        )
    return Wiring(endpoints, listener, server_context(identity) if listener else None)
