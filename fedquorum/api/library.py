"""The commands for scripts and notebooks, which take Python values and give DataFrames."""

import os
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, overload

import msgspec

from fedquorum.api import comparisons, hosts, predicting, reading, reports, runs, starter
from fedquorum.api import members as membership
from fedquorum.api.child import in_child
from fedquorum.api.reporting import reporting
from fedquorum.audit.findings import Findings
from fedquorum.audit.history import COLUMNS
from fedquorum.audit.prune import KEPT_ROUNDS, Pruned
from fedquorum.config.limits import bounded, shortened
from fedquorum.config.loading import Table
from fedquorum.deploy.proposals import Action, Proposal
from fedquorum.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

Location = str | Path
Settings = Mapping[str, Any]
"""What `--set` takes, such as `{"data.name": "mnist"}`."""


def run(
    config: Location | None = None,
    *,
    nodes: int | None = None,
    rounds: int | None = None,
    seed: int | None = None,
    settings: Settings | None = None,
    out: Location | None = None,
    resume: bool = False,
) -> Path:
    """Train on a live network of local processes, and return the run folder."""
    overrides = _overrides(settings, nodes=nodes, rounds=rounds, seed=seed)
    return in_child(runs.run, _path(config), overrides, _path(out), bool(resume))


def simulate(
    config: Location | None = None,
    *,
    nodes: int | None = None,
    rounds: int | None = None,
    seed: int | None = None,
    settings: Settings | None = None,
    out: Location | None = None,
    resume: bool = False,
    scheduler: str | None = None,
) -> Path:
    """The same rounds and results as `run`, without a network."""
    overrides = _overrides(settings, nodes=nodes, rounds=rounds, seed=seed)
    return in_child(runs.simulate, _path(config), overrides, _path(out), bool(resume), scheduler)


def compare(
    config: Location | None = None,
    *,
    strategies: str | Iterable[str] | None = None,
    scenarios: str | Iterable[str] | None = None,
    seeds: Iterable[int] | None = None,
    nodes: int | None = None,
    rounds: int | None = None,
    settings: Settings | None = None,
    sweep: Mapping[str, Iterable[object]] | None = None,
    target: float | None = None,
    evaluate_every: int = 1,
    workers: int | None = None,
    scheduler: str | None = None,
    out: Location | None = None,
    by_site: bool = False,
) -> "DataFrame":
    """Run strategies x scenarios x seeds: a row for each scenario and strategy.

    With `by_site`, each of those has a row for each site.
    With `sweep`, time live runs over those values of each setting: a row for each run.
    """
    from pandas import DataFrame

    choice = comparisons.Choice(
        _texts(strategies, "strategies"),
        _texts(scenarios, "scenarios"),
        [_number(seed, "seeds") for seed in _texts(seeds, "seeds")],
    )
    overrides = _overrides(settings, nodes=nodes, rounds=rounds)
    common = _path(config), overrides, choice, _path(out) or comparisons.FOLDER
    if sweep:
        if workers or scheduler:
            raise InputError("a sweep times one run after another, so it takes no workers")
        ranges = {key: _texts(values, key) for key, values in sweep.items()}
        return DataFrame(in_child(comparisons.sweep, *common, ranges))
    table, sites = in_child(
        comparisons.compare,
        *common,
        comparisons.TARGET if target is None else _number(target, "target", float),
        _number(evaluate_every, "evaluate_every"),
        _number(workers, "workers"),
        scheduler,
    )
    return DataFrame(sites if by_site else table)


@reporting()
def history(
    location: Location, *, device: str | int | None = None, round: int | None = None
) -> "DataFrame":
    """Scores, weights and shares from a run folder or a URL: a row for each round and device."""
    from pandas import DataFrame

    rows = reading.history(_expanded(location), device, _number(round, "round"))
    return DataFrame(map(msgspec.structs.astuple, rows), columns=COLUMNS)


@reporting()
def contributions(location: Location, *, budget: float | str | None = None) -> "DataFrame":
    """Each device's part of all the weight that was given and, as `amount`, of the budget."""
    from pandas import DataFrame

    text = None if budget is None else str(bounded(budget, "budget"))
    table = DataFrame(msgspec.to_builtins(reading.contributions(_expanded(location), text)))
    return table if budget is None else table.astype({"amount": float})


@reporting()
def verify(
    location: Location,
    *,
    genesis: str | None = None,
    parts: Location | None = None,
    remeasure: Location | None = None,
) -> Findings:
    """What `fedquorum audit` finds. A fault raises nothing: see the result's `passed`."""
    arguments = _expanded(location), genesis, _path(parts), _path(remeasure)
    # Either runs the user's own code, which may load PyTorch.
    if parts or remeasure:
        return in_child(reading.verify, *arguments)
    return reading.verify(*arguments)


@reporting()
def report(folder: Location) -> Path:
    """Write the run's page, and return its path."""
    page = reports.report(_path(folder)).file
    assert page
    return page


def export(folder: Location, to: Location, *, round: int | Literal["best"] | None = None) -> Path:
    """Save a committed model, by default the latest, as a safetensors state dict."""
    in_child(reading.export, _path(folder), _path(to), _round(round))
    return _path(to)


def predict(
    folder: Location, data: Any, *, round: int | str | None = None, task: Location | None = None
) -> "DataFrame":
    """Apply a run's model to a path, a DataFrame or an array: a row for each input.

    For a run with a task file, `task` is your own copy of it.
    """
    from pandas import DataFrame, Index, Series

    given = _path(Path(data)) if isinstance(data, str | os.PathLike) else None
    packed = None if given else predicting.packed(data)
    found = in_child(
        predicting.as_columns, _path(folder), given, packed, _round(round), _path(task)
    )
    places, *columns = map(predicting.unpacked, found.columns)
    unit, *names = found.names
    index = data.index if isinstance(data, DataFrame | Series) else Index(places, name=unit)
    return DataFrame(dict(zip(names, columns, strict=True)), index)


@reporting()
def prune(folder: Location, *, keep: int = KEPT_ROUNDS) -> Pruned:
    """Drop the updates of all settled rounds but the last `keep`."""
    return reading.prune(_path(folder), _number(keep, "keep"))


def serve(folder: Location, *, port: int = reading.ETHEREUM_PORT) -> None:
    """Offer a run over JSON-RPC and in a browser, until interrupted."""
    in_child(reading.serve, _path(folder), _number(port, "port"))


@reporting()
def init(folder: Location) -> list[Path]:
    """Write a starter config and task, and return their paths."""
    return starter.init(_path(folder))


def keygen(
    config: Location | None = None,
    *,
    name: str,
    broker: str | None = None,
    keys: Location = "keys",
    card: Location | None = None,
    like: Location | None = None,
    genesis: Location | None = None,
    settings: Settings | None = None,
) -> hosts.Identity:
    """Make a party's key and public card."""
    paths = _path(keys), _path(card), _path(like), _path(genesis)
    return in_child(hosts.keygen, _path(config), _overrides(settings), name, broker, *paths)


def genesis(
    config: Location | None = None,
    *,
    cards: Location = "cards",
    out: Location = "genesis",
    settings: Settings | None = None,
) -> hosts.Founded:
    """Join the parties' cards into a genesis folder."""
    return in_child(hosts.genesis, _path(config), _overrides(settings), _path(cards), _path(out))


def run_node(
    config: Location | None = None,
    *,
    genesis: Location = "genesis",
    hash: str | None = None,
    keys: Location = "keys",
    out: Location = "run",
    listen: str | None = None,
    external_broker: bool = False,
    rpc_port: int = 0,
    peer: str | None = None,
    settings: Settings | None = None,
) -> Path:
    """Run one party's node to the last round, and return its run folder."""
    return in_child(
        hosts.node,
        _path(config),
        _overrides(settings),
        genesis=_path(genesis),
        pinned=hash,
        keys=_path(keys),
        out=_path(out),
        listen=listen,
        external_broker=bool(external_broker),
        rpc_port=_number(rpc_port, "rpc_port"),
        peer=peer,
    )


@reporting()
def members(location: Location = "run") -> "DataFrame":
    """Who is or was a member, from a run folder or a URL."""
    from pandas import DataFrame

    table = DataFrame(msgspec.to_builtins(membership.members(_expanded(location))))
    return table.astype({"last_round": "Int64"})


@reporting()
def proposals(folder: Location = "run") -> list[Proposal]:
    """The changes of the members that a party's node has heard of, and that are still open."""
    return membership.proposals(_expanded(folder))


@reporting()
def propose(
    action: Action,
    subject: Location,
    *,
    broker: str | None = None,
    days: float = 7,
    folder: Location = "run",
    keys: Location = "keys",
) -> Proposal:
    """Propose and approve a change. `subject` is a card for `add` and `key`, and else a name."""
    if action not in get_args(Action):
        raise InputError(f"action cannot be {action!r}; choose from {', '.join(get_args(Action))}")
    named = _expanded(subject) if action in ("add", "key") else str(subject)
    lasting = _number(days, "days", float)
    return membership.propose(_path(folder), _path(keys), action, named, broker, lasting)


@reporting()
def approve(id: str, *, folder: Location = "run", keys: Location = "keys") -> Proposal:
    """Have this party's node sign a proposal."""
    return membership.approve(_path(folder), _path(keys), str(id))


def _overrides(settings: Settings | None, **flags: object) -> Table:
    """As `--set` gives them: text, or lists and tables of TOML's types."""
    given = {**(settings or {}), **{key: each for key, each in flags.items() if each is not None}}
    overrides = {}
    for key, value in given.items():
        plain = _toml(bounded(value, name := shortened(key)), name)
        overrides[key] = plain if isinstance(plain, str | list | dict) else str(plain).lower()
    return overrides


def _toml(value: object, key: str) -> object:
    if value is None:
        raise InputError(f"{key} cannot be None; leave it out to get its default")
    if isinstance(value, dict):
        return {name: _toml(item, key) for name, item in value.items()}
    if isinstance(value, list):
        return [_toml(item, key) for item in value]
    if isinstance(value, bool | str):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    return str(value).lower()


def _texts(values: str | Iterable[object] | None, name: str) -> list[str]:
    plain = [] if values is None else bounded(values, name)
    return comparisons.listed(",".join(map(str, plain)) if isinstance(plain, list) else str(plain))


def _number(value: object, name: str, kind: type = int) -> Any:
    """NumPy's numbers and numerals count too. None stays None."""
    if value is None:
        return None
    text = str(bounded(value, name))
    try:
        return kind(text)
    except ValueError:
        raise InputError(f"{name} cannot be {shortened(text)}: expected {kind.__name__}") from None


def _round(value: object) -> Any:
    return value if isinstance(value, str) and value == "best" else _number(value, "round")


@overload
def _path(location: Location) -> Path: ...
@overload
def _path(location: None) -> None: ...
def _path(location: Location | None) -> Path | None:
    return None if location is None else Path(_expanded(location))


def _expanded(location: Location) -> str:
    """As a shell would pass it."""
    return os.path.expanduser(location)  # noqa: PTH111 (URLs too)
