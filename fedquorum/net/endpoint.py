"""Where a validator's broker or blob service is, and why it cannot be used."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass

from fedquorum.config.network import is_loopback
from fedquorum.errors import InputError


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    username: str = ""
    password: str = ""
    tls: ssl.SSLContext | None = None
    report: Callable[[str], None] | None = None
    """Is told once why it cannot be used, and an empty text when it can be again."""

    def __post_init__(self) -> None:
        check_private(self.host, self.tls)


def check_private(host: str, tls: ssl.SSLContext | None) -> None:
    if not (tls or is_loopback(host)):
        raise InputError(f"a server on {host} needs TLS: that is no loopback address")


def report_link(notice: Callable[[str], None], service: str, problem: str) -> None:
    """Put what an `Endpoint` reports into words."""
    notice(
        f"cannot use {service}: {problem}; still trying" if problem else f"connected to {service}"
    )


def explain(error: BaseException, was_connected: bool = False) -> str:
    match error:
        case ssl.SSLCertVerificationError():
            return "its TLS certificate is not the one in the genesis"
        case TimeoutError():
            return "it does not answer"
        case EOFError() | ConnectionResetError() | BrokenPipeError() if was_connected:
            return "the connection was lost"
        case EOFError() | ConnectionResetError() | BrokenPipeError():
            return "it hung up at the login: it may be another genesis's, or expect TLS"
    return str(error).partition("] ")[2] or str(error)
