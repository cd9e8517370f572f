"""Which settings the genesis fixes for all parties, and which are each party's own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from fedquorum.config.loading import flat, load_config, read_toml, to_table
from fedquorum.config.privacy import Privacy
from fedquorum.config.settings import Config
from fedquorum.deploy.documents import digest_of
from fedquorum.errors import InputError
from fedquorum.protocol.encoding import Hash
from fedquorum.protocol.genesis import Genesis
from fedquorum.protocol.parts.catalogue import spelling

# A path to code above all: whoever wrote the genesis must not choose what a party runs.
NEVER_AGREED = ("parts.file", "training.device")
MAY_DIFFER = ("rounds", "network.startup", "network.stall_limit", "network.linger")


def check_for_hosts(config: Config) -> None:
    network = config.network
    for key, value in {
        "faults": config.faults,
        "attacks": config.attacks,
        "changes": config.changes,
        "network.ports": network.ports,
        "network.brokers": network.brokers,
    }.items():
        if value:
            raise InputError(f"{key} is a setting of `fedquorum run`; remove it across hosts")


def setting_of(config: Config) -> Hash:
    return digest_of((config.node_names, config.seed))


def own_config(genesis: Genesis, path: Path | None, overrides: Mapping[str, Any]) -> Config:
    """A party's config, filled in from the genesis, which it must not contradict."""
    agreed = _agreed(genesis)
    typed = {**flat(read_toml(path) if path else {}), **overrides}
    own = {key.strip().lower().replace("-", "_") for key in typed}
    unset = {key: value for key, value in agreed.items() if key not in own}
    config = load_config(path, {**unset, **overrides})
    check_for_hosts(config)
    chosen = flat(to_table(config))
    for key, value in chosen.items():
        fixed = key in agreed or key.startswith(("training.", "model.", "privacy."))
        # A party may protect its records more than it must.
        fixed &= not (key == "privacy.epsilon" and value <= agreed.get(key, 0))
        if fixed and key not in NEVER_AGREED + MAY_DIFFER and _differ(key, value, agreed.get(key)):
            raise InputError(
                f"{key} is {value!r} here, but the genesis has {agreed.get(key)!r}; "
                "leave it out, and it is taken from there"
            )
    return config


def _agreed(genesis: Genesis) -> dict[str, Any]:
    assert genesis.hosts
    network = msgspec.structs.replace(genesis.hosts.network, validators=len(genesis.validators))
    settings = {
        "nodes": len(genesis.members),
        "names": [member.name for member in genesis.members],
        "rounds": genesis.rounds,
        "seed": genesis.seed,
        "strategy": genesis.strategy,
        "model": genesis.hosts.model,
        "training": genesis.training,
        "privacy": genesis.privacy or Privacy(),
        "parts": genesis.parts,
        "rules": genesis.rules,
        "resources": genesis.resources,
        "network": network,
    }
    return {
        key: value
        for key, value in flat(msgspec.json.decode(msgspec.json.encode(settings))).items()
        if value is not None and key not in NEVER_AGREED
    }


def _differ(key: str, own: Any, agreed: Any) -> bool:
    return bool((spelling(own) if key.startswith(("strategy", "parts.")) else own) != agreed)
