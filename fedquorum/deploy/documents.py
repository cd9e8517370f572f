"""The JSON files that parties hand to each other."""

from pathlib import Path

import msgspec

from fedquorum.errors import InputError
from fedquorum.node.folder import read_bounded
from fedquorum.protocol.encoding import Hash, hash_of


def read_document[Document](path: Path, kind: type[Document]) -> Document:
    try:
        return msgspec.json.decode(read_bounded(path).decode("utf-8-sig"), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged, or another kind of file: {error}") from None


def digest_of(document: object) -> Hash:
    """It does not depend on how a file lays the document out."""
    return hash_of(msgspec.json.encode(document, order="sorted"))
