"""Keys and signatures, against those of a stock Ethereum wallet."""

import pytest
from eth_account import Account
from hypothesis import given, settings
from hypothesis import strategies as st

from fedquorum.chain.keys import Key, signer_of, write_private
from fedquorum.errors import InputError

DIGEST = bytes(range(32))


@settings(max_examples=25)
@given(st.integers(1, 2**255), st.binary(min_size=32, max_size=32))
def test_a_key_signs_as_a_wallet_does(number, digest):
    key, wallet = Key(number.to_bytes(32)), Account.from_key(number.to_bytes(32))
    signed = wallet.unsafe_sign_hash(digest)
    assert key.sign(digest) == signed.signature[:64] + bytes([signed.v - 27])
    assert signer_of(digest, key.sign(digest)) == key.address == wallet.address.lower()


def test_what_is_no_signature_has_no_signer():
    good = Key().sign(DIGEST)
    for bad in (b"", good[:64], good + b"\0", good[:64] + b"\4", bytes(65), b"\xff" * 64 + b"\0"):
        assert signer_of(DIGEST, bad) is None


@pytest.mark.parametrize("text", ["", "zz" * 32, "01" * 31, "01" * 33, "00" * 32, "ff" * 32])
def test_a_file_that_holds_no_key_is_refused(tmp_path, text):
    write_private(tmp_path / "key", text.encode())
    with pytest.raises(InputError, match="holds no key"):
        Key.load(tmp_path / "key")
