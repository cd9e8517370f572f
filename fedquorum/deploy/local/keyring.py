"""The secrets of local runs. They live outside the run folder, so that sharing it leaks nothing."""

from pathlib import Path

from platformdirs import user_state_path

from fedquorum.chain.keys import Key
from fedquorum.chain.spec import ChainSpec, Signer
from fedquorum.config.loading import load_config, to_toml
from fedquorum.config.settings import Config
from fedquorum.errors import InputError
from fedquorum.files import write_durably


class Keyring:
    """Every member's key, and the config as its user gave it.

    A config can name Python files to run, so a resumed run trusts this copy, not its folder's.
    """

    def __init__(self, spec: ChainSpec) -> None:
        self.path = user_state_path("fedquorum") / "runs" / spec.hash

    def create(self, keys: list[Key], config: Config) -> None:
        try:
            for index, key in enumerate(keys):
                key.save(self._key_path(index))
            self.save_config(config)
        except OSError as error:
            raise InputError(f"cannot keep the keys in {self.path}: {error.strerror}") from None

    def key(self, index: int) -> Key:
        return Key.load(self._key_path(index))

    def signers(self, spec: ChainSpec) -> list[Signer]:
        """`spec` has the run's extensions so far, which signatures must cover."""
        return [Signer(spec, self.key(index)) for index in range(len(spec.genesis.members))]

    def config(self) -> Config:
        if not self.path.is_dir():
            raise InputError(
                f"the keys of this run are not in {self.path}; "
                "only the user who started it can resume it, or one who copies that folder"
            )
        return load_config(self.path / "config.toml")

    def save_config(self, config: Config) -> None:
        write_durably(self.path / "config.toml", to_toml(config).encode())

    def _key_path(self, index: int) -> Path:
        return self.path / f"{index}.key"
