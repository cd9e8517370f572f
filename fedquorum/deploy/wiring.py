"""How a party's node reaches the validators: over TLS, to the certificates in the genesis."""

import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from fedquorum.config.network import split_address
from fedquorum.deploy.membership import Membership
from fedquorum.errors import InputError
from fedquorum.net.credentials import log_in
from fedquorum.net.endpoint import Endpoint, report_link
from fedquorum.net.tls import client_context, server_context
from fedquorum.node.process import Wiring
from fedquorum.sockets import listen

LOOPBACK_OF_ANY = {"0.0.0.0": "127.0.0.1", "::": "::1"}
BROKER_ADVICE = (
    "Behind a port forward, add --listen HOST:PORT; "
    "if Mosquitto serves there, add --external-broker"
)
SERVICE_ADVICE = (
    "Models and updates travel there, beside the broker. "
    "Behind a port forward, add --listen HOST:PORT with the broker's port"
)


@contextmanager
def wired(
    member: Membership, address: str | None, external_broker: bool, notice: Callable[[str], None]
) -> Iterator[Wiring]:
    """A validator binds the address on its card, unless another is given."""
    signer, identity = member.signer, member.keys.identity
    spec = signer.spec
    brokers = dict(zip(spec.validators, member.hosts.brokers, strict=True))
    services = dict(zip(spec.validators, member.hosts.blob_services, strict=True))

    def endpoints(
        what: str, addresses: dict[int, str], own: socket.socket | None
    ) -> list[Endpoint]:
        found = []
        for validator, address in addresses.items():
            # Many routers do not lead a host's public address back to it.
            is_own = own and validator == signer.index
            host, port = own.getsockname()[:2] if own and is_own else split_address(address)
            found.append(
                Endpoint(
                    LOOPBACK_OF_ANY.get(host, host),
                    port,
                    *log_in(signer, validator),
                    client_context(identity, member.hosts.certificates[validator]),
                    partial(
                        report_link, notice, f"the {what} of {spec.name(validator)} at {address}"
                    ),
                )
            )
        return found

    with ExitStack() as stack:
        listener = blob_listener = None
        if member.validates:
            try:
                host, port = split_address(address or brokers[signer.index])
            except ValueError as error:
                raise InputError(f"--listen: {error}") from None
            if not external_broker:
                listener = stack.enter_context(_listen(host, port, BROKER_ADVICE))
            step = (
                split_address(services[signer.index])[1] - split_address(brokers[signer.index])[1]
            )
            blob_listener = stack.enter_context(_listen(host, port + step, SERVICE_ADVICE))
        yield Wiring(
            endpoints("broker", brokers, listener),
            endpoints("blob service", services, blob_listener),
            listener,
            blob_listener,
            server_context(identity) if member.validates else None,
        )


def _listen(host: str, port: int, advice: str) -> socket.socket:
    try:
        return listen(host, port)
    except InputError as error:
        raise InputError(f"{error}. {advice}") from None
