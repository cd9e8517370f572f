"""`keygen`, `genesis` and `node`: a network across hosts."""

from functools import partial
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from fedquorum.api.torch_setup import prepare_torch
from fedquorum.config.loading import Table, load_config, overridden, read_toml
from fedquorum.errors import InputError


class Identity(Struct, frozen=True):
    name: str
    address: str
    samples: int
    card: Path
    reveals: list[str]
    """All that the card tells others, in words."""


class Participant(Struct, frozen=True):
    name: str
    address: str
    samples: int
    broker: str | None
    blob_service: str | None
    """Only a validator has these two."""


class Founded(Struct, frozen=True):
    hash: str
    members: list[Participant]
    tolerated: int
    """How many validators may be faulty."""


def keygen(
    file: Path | None,
    overrides: Table,
    name: str,
    broker: str | None,
    keys: Path,
    card: Path | None,
    like: Path | None,
    genesis: Path | None = None,
) -> Identity:
    if like and genesis:
        raise InputError(
            "--like is for founders; with --genesis, the data is encoded as the run does"
        )

    from fedquorum.deploy.agreement import own_config
    from fedquorum.deploy.cards import read_cards
    from fedquorum.deploy.disclosure import revealed
    from fedquorum.deploy.genesis_folder import read_genesis
    from fedquorum.deploy.keygen import make_card, make_later_card

    path = card or Path("cards", f"{quote(name, safe='', errors='replace')}.card")
    if genesis:
        agreed = read_genesis(genesis)
        config = own_config(agreed.spec.genesis, file, overrides)
        made = make_later_card(agreed, config, name, broker, keys, path)
    else:
        config = load_config(file, overrides)
        made = make_card(config, name, broker, keys, path, read_cards(like) if like else ())
    reveals = revealed(made, not genesis, bool(config.privacy.epsilon))
    return Identity(made.name, made.address, made.samples, path, list(reveals))


def genesis(file: Path | None, overrides: Table, cards: Path, out: Path) -> Founded:
    config = load_config(file, overrides)

    from fedquorum.deploy.cards import read_cards
    from fedquorum.deploy.joining import join

    spec = join(config, read_cards(cards), out)
    assert spec.genesis.hosts
    brokers = dict(zip(spec.validators, spec.genesis.hosts.brokers, strict=True))
    services = dict(zip(spec.validators, spec.genesis.hosts.blob_services, strict=True))
    members = [
        Participant(
            member.name, member.address, member.samples, brokers.get(index), services.get(index)
        )
        for index, member in enumerate(spec.genesis.members)
    ]
    return Founded(spec.hash, members, spec.validators.tolerated)


def node(
    file: Path | None,
    overrides: Table,
    genesis: Path,
    pinned: str | None,
    keys: Path,
    out: Path,
    listen: str | None,
    external_broker: bool,
    rpc_port: int,
    peer: str | None = None,
) -> Path:
    if not 0 <= rpc_port < 65536:
        raise InputError(f"--rpc-port cannot be {rpc_port}")
    # The whole config needs the genesis, but this setting is never taken from there.
    typed = overridden(read_toml(file) if file else {}, overrides)
    prepare_torch(typed.get("training", {}).get("device") == "cuda")

    from fedquorum.api.runs import showing_progress
    from fedquorum.deploy.party import Party, run_party
    from fedquorum.sim.faults import with_bad_link

    party = Party(
        genesis=genesis,
        keys=keys,
        out=out,
        config=file,
        overrides=overrides,
        pinned=pinned,
        listen=listen,
        external_broker=external_broker,
        rpc_port=rpc_port,
        peer=peer,
    )
    with showing_progress(out, "the same command resumes") as progress:
        run_party(party, progress, partial(print, flush=True), with_bad_link)
    return out
