"""What only a local run's user may know: it lies in the run folder, encrypted with their secret.

So it is moved and deleted with the run, and sharing the folder leaks nothing.
"""

import secrets
import tomllib
from pathlib import Path

import msgspec
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from platformdirs import user_state_path

from fedquorum.chain.keys import Key, write_private
from fedquorum.chain.spec import ChainSpec, Signer
from fedquorum.config.loading import build_config, load_config, to_toml
from fedquorum.config.settings import Config
from fedquorum.deploy.same_data import Fingerprints
from fedquorum.errors import InputError
from fedquorum.node.folder import RunFolder, read_bounded

FILE = "private.enc"


class Keyring(msgspec.Struct, frozen=True):
    genesis: str
    keys: list[bytes]
    settings: str
    """A config can name Python files to run, so a resumed run trusts this copy alone."""
    fingerprints: Fingerprints

    @classmethod
    def of(cls, run: RunFolder) -> Keyring:
        state, file = user_state_path("fedquorum"), run.path / FILE
        if not file.exists():
            return cls._of_format_1(run.spec, state / "runs" / run.spec.hash)
        try:
            keyring = msgspec.msgpack.decode(_cipher().decrypt(read_bounded(file)), type=cls)
        except InvalidToken:
            raise InputError(
                f"no secret in {state / 'secrets'} opens {file}; only the user who started the "
                "run can resume it, or one who copies the files of that user's folder"
            ) from None
        if keyring.genesis != run.spec.hash:
            raise InputError(f"{file} belongs to another run")
        return keyring

    @classmethod
    def _of_format_1(cls, spec: ChainSpec, folder: Path) -> Keyring:
        if not folder.is_dir():
            raise InputError(
                f"the keys of this run are not in its {FILE} or in {folder}; "
                "only the user who started it can resume it, or one who copies that folder"
            )
        keys = [Key.load(folder / f"{member.id}.key").secret for member in spec.genesis.members]
        return cls(spec.hash, keys, to_toml(load_config(folder / "config.toml")), {})

    def encrypted(self) -> bytes:
        return _cipher().encrypt(msgspec.msgpack.encode(self))

    def key(self, index: int) -> Key:
        return Key(self.keys[index])

    def signers(self, spec: ChainSpec) -> dict[int, Signer]:
        return {member: Signer(spec, self.key(member)) for member in spec.ids.values()}

    def config(self) -> Config:
        return build_config(tomllib.loads(self.settings), {})


def _cipher() -> MultiFernet:
    """Any of the user's secrets opens a run, so that those of another machine can be added."""
    folder = user_state_path("fedquorum") / "secrets"
    try:
        if not any(folder.glob("*.key")):
            # Renamed into place, so that a run that starts beside this one never reads half.
            draft = folder / secrets.token_hex(8)
            write_private(draft, Fernet.generate_key())
            draft.rename(draft.with_suffix(".key"))
        return MultiFernet([Fernet(file.read_bytes()) for file in sorted(folder.glob("*.key"))])
    except OSError as error:
        raise InputError(f"cannot keep a secret in {folder}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"{folder} has a .key file that holds no secret") from None
