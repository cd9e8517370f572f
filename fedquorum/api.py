"""The commands as functions. Bad input raises `InputError`, and a failed run `RunError`."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import msgspec

from fedquorum.audit.findings import Findings
from fedquorum.audit.history import COLUMNS
from fedquorum.audit.history import history as read_history
from fedquorum.audit.prune import KEPT_ROUNDS, Pruned
from fedquorum.audit.prune import prune as prune_folder
from fedquorum.audit.source import open_source
from fedquorum.cli.child import run_command
from fedquorum.errors import InputError
from fedquorum.node.folder import fresh_path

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
    return _train("run", _config_words(config, settings, nodes, rounds, seed), out, resume)


def simulate(
    config: Location | None = None,
    *,
    nodes: int | None = None,
    rounds: int | None = None,
    seed: int | None = None,
    settings: Settings | None = None,
    out: Location | None = None,
    resume: bool = False,
) -> Path:
    """The same rounds and results as `run`, without a network."""
    return _train("simulate", _config_words(config, settings, nodes, rounds, seed), out, resume)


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
    workers: int | None = None,
    out: Location | None = None,
) -> "DataFrame":
    """Run strategies x scenarios x seeds: a row for each scenario and strategy.

    With `sweep`, time live runs over those values of each setting: a row for each run.
    """
    from pandas import DataFrame

    options = _options(
        strategies=_joined(strategies),
        scenarios=_joined(scenarios),
        seeds=_joined(seeds),
        target=target,
        workers=workers,
        out=_path(out),
        format="json",
    )
    ranges = [f"--sweep={key}={_joined(values)}" for key, values in (sweep or {}).items()]
    words = ["compare", *options, *ranges, *_config_words(config, settings, nodes, rounds)]
    return DataFrame(json.loads(run_command(words, capture=True)))


def history(
    location: Location, *, device: str | int | None = None, round: int | None = None
) -> "DataFrame":
    """Scores, weights and shares from a run folder or a URL: a row for each round and device."""
    from pandas import DataFrame

    with open_source(_path(location)) as source:
        rows = read_history(source, device, round)
    return DataFrame(map(msgspec.structs.astuple, rows), columns=COLUMNS)


def verify(
    location: Location,
    *,
    genesis: str | None = None,
    parts: Location | None = None,
    remeasure: Location | None = None,
) -> Findings:
    """What `fedquorum audit` finds. A fault raises nothing: see the result's `passed`."""
    options = _options(genesis=genesis, parts=_path(parts), remeasure=_path(remeasure))
    text = run_command(["audit", "--format=json", *options, "--", _path(location)], capture=True)
    # The user's own task or parts may have printed before it.
    return msgspec.json.decode(text[text.rfind("\n{\n") + 1 :], type=Findings)


def report(folder: Location) -> Path:
    """Write the run's page, and return its path."""
    run_command(["report", "--", _path(folder)])
    return Path(_path(folder), "report.html")


def export(folder: Location, to: Location, *, round: int | None = None) -> Path:
    """Save a committed model, by default the latest, as a safetensors state dict."""
    run_command(["export", *_options(to=_path(to), round=round), "--", _path(folder)])
    return Path(_path(to))


def prune(folder: Location, *, keep: int = KEPT_ROUNDS) -> Pruned:
    """Drop the updates of all settled rounds but the last `keep`."""
    return prune_folder(Path(_path(folder)), keep)


def _train(command: str, config_words: list[str], out: Location | None, resume: bool) -> Path:
    if resume and out is None:
        raise InputError("resume needs out, the folder of the run")
    folder = fresh_path() if out is None else Path(_path(out))
    run_command([command, f"--out={folder}", *(["--resume"] if resume else []), *config_words])
    return folder


def _config_words(
    config: Location | None,
    settings: Settings | None,
    nodes: int | None,
    rounds: int | None,
    seed: int | None = None,
) -> list[str]:
    """They must come last on the command line."""
    assignments = [f"--set={key}={_toml(key, value)}" for key, value in (settings or {}).items()]
    file = [] if config is None else ["--", _path(config)]
    return [*_options(nodes=nodes, rounds=rounds, seed=seed), *assignments, *file]


def _options(**values: object) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def _joined(values: str | Iterable[object] | None) -> str | None:
    return values if values is None or isinstance(values, str) else ",".join(map(str, values))


@overload
def _path(location: Location) -> str: ...
@overload
def _path(location: None) -> None: ...
def _path(location: Location | None) -> str | None:
    """As a shell would pass it."""
    return None if location is None else os.path.expanduser(location)  # noqa: PTH111 (URLs too)


def _toml(key: str, value: object) -> str:
    """A value on one line. tomli-w writes only whole documents."""
    if value is None:
        raise InputError(f"{key} cannot be None; leave it out to get its default")
    if isinstance(value, str | Path):
        return json.dumps(str(value), ensure_ascii=False)
    if isinstance(value, Mapping):
        pairs = (f"{_toml(key, name)} = {_toml(key, item)}" for name, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, Iterable):
        return f"[{', '.join(_toml(key, item) for item in value)}]"
    return str(value).lower()
