"""How a member reads the chain from a validator that it does not know yet.

Neither the server nor its certificate is trusted: each block is checked against those before it.
"""

import ssl
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path

from fedquorum.chain.blocks import Certified
from fedquorum.chain.keys import Key
from fedquorum.chain.ledger import Ledger
from fedquorum.chain.validity import validate_block
from fedquorum.errors import RuleError
from fedquorum.net.credentials import log_in_with
from fedquorum.net.endpoint import check_private, explain
from fedquorum.net.tls import client_context
from fedquorum.net.wire import Blocks
from fedquorum.protocol.encoding import decode

PATIENCE_SECONDS = 10.0
NOT_ADMITTED = "it does not know this key as a member's yet"


def fetch_chain(ledger: Ledger, key: Key, host: str, port: int, identity: Path | None) -> str:
    """Append all that the blob service there has. Returns why that failed, or an empty text."""
    try:
        connection, certificate = _connect(host, port, identity)
        login = {"Authorization": " ".join(log_in_with(key, ledger.spec, certificate))}
        with closing(connection):
            while True:
                connection.request("GET", f"/blocks/{ledger.height}", headers=login)
                with connection.getresponse() as response:
                    if response.status == HTTPStatus.UNAUTHORIZED:
                        return NOT_ADMITTED
                    if response.status != HTTPStatus.OK:
                        return f"it answers with HTTP {response.status}"
                    if not append_blocks(ledger, response.read(ledger.spec.largest_message)):
                        return ""
    except (OSError, HTTPException, UnicodeError) as error:
        return explain(error)
    except RuleError as error:
        return f"its block {ledger.height} is not of this run: {error}"


def append_blocks(ledger: Ledger, batch: bytes) -> int:
    blocks = decode(batch, Blocks).certified
    for certified in map(Certified.from_bytes, blocks):
        ledger.spec.check_certificate(certified)
        ledger.append(certified, validate_block(ledger, certified.block))
    return len(blocks)


def _connect(host: str, port: int, identity: Path | None) -> tuple[HTTPConnection, str]:
    if identity is None:
        check_private(host, None)
        return HTTPConnection(host, port, PATIENCE_SECONDS), ""
    certificate = ssl.get_server_certificate((host, port), timeout=PATIENCE_SECONDS)
    context = client_context(identity, certificate)
    return HTTPSConnection(host, port, timeout=PATIENCE_SECONDS, context=context), certificate
