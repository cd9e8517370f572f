"""Listening sockets. Servers bind loopback unless their user names another address."""

import resource
import socket
from contextlib import suppress

from fedquorum.errors import InputError

LOOPBACK = "127.0.0.1"
MOST_FILES = 10_240


def listen(host: str, port: int) -> socket.socket:
    """Bind a port; 0 takes a free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition(" (")[0]
        raise InputError(f"cannot listen on {host} port {port}: {cause}") from None


def url_of(listener: socket.socket) -> str:
    return f"http://{LOOPBACK}:{listener.getsockname()[1]}"


def allow_many_files() -> None:
    """Each connection and each mapped blob takes a descriptor, and systems grant few unasked."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_FILES)), hard))
