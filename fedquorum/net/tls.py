"""TLS without an authority: each party signs its own certificate, and the genesis pins it."""

import ssl
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from fedquorum.errors import InputError

# The genesis says for how long a certificate counts, so no host's clock has to be right.
VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)
VALID_UNTIL = datetime(9999, 12, 31, tzinfo=UTC)


def new_identity(address: str) -> bytes:
    """A private key and its certificate, as one PEM text."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(address)
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), VALID_FROM, VALID_UNTIL
        )
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return private + certificate.public_bytes(Encoding.PEM)


def certificate_in(text: bytes, address: str) -> str:
    """The member's certificate, and no more of `text`. Raises `ValueError` if there is none.

    Brokers trust all members' certificates, so none may vouch for others or take another's name.
    """
    try:
        certificate = x509.load_pem_x509_certificate(text)
        vouches = certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    except ValueError, x509.ExtensionNotFound, x509.DuplicateExtension, x509.InvalidVersion:
        raise ValueError("it holds no usable TLS certificate") from None
    if vouches or not certificate.subject == certificate.issuer == _name(address):
        raise ValueError(f"its TLS certificate is not one for {address} alone")
    return certificate.public_bytes(Encoding.PEM).decode()


def server_context(identity: Path) -> ssl.SSLContext:
    return _context(ssl.PROTOCOL_TLS_SERVER, identity)


def client_context(identity: Path, pinned: str) -> ssl.SSLContext:
    """It trusts the one certificate, at whichever address."""
    context = _context(ssl.PROTOCOL_TLS_CLIENT, identity)
    context.check_hostname = False
    context.load_verify_locations(cadata=pinned)
    return context


def _context(protocol: int, identity: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        context.load_cert_chain(identity)
    except OSError as error:
        raise InputError(f"{identity} holds no usable TLS key: {error.strerror}") from None
    return context


def _name(address: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, address)])
