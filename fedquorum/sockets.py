"""Listening sockets. Servers bind loopback unless their user names another address."""

import socket

from fedquorum.errors import InputError

LOOPBACK = "127.0.0.1"


def listen(host: str, port: int) -> socket.socket:
    """Bind a port; 0 takes a free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = error.strerror.partition(" (")[0] if error.strerror else error
        raise InputError(f"cannot listen on {host} port {port}: {cause}") from None


def url_of(listener: socket.socket) -> str:
    return f"http://{LOOPBACK}:{listener.getsockname()[1]}"
