"""The commands that read a run, such as `history` and `audit`."""

from functools import partial
from pathlib import Path
from typing import Literal

from fedquorum.audit.contributions import Contribution, in_cents
from fedquorum.audit.contributions import contributions as read_contributions
from fedquorum.audit.explain import Explanation
from fedquorum.audit.explain import explain as explain_rows
from fedquorum.audit.findings import Findings
from fedquorum.audit.history import Row
from fedquorum.audit.history import history as read_rows
from fedquorum.audit.prune import Pruned
from fedquorum.audit.prune import prune as prune_folder
from fedquorum.audit.source import read_source
from fedquorum.config.limits import bounded
from fedquorum.config.loading import load_config
from fedquorum.errors import InputError
from fedquorum.files import write_durably
from fedquorum.node.folder import RunFolder
from fedquorum.protocol.genesis import Genesis
from fedquorum.sockets import LOOPBACK, listen, url_of

ETHEREUM_PORT = 8545


def history(location: str, device: str | int | None, round_number: int | None) -> list[Row]:
    device = bounded(device, "device")
    return read_source(location, lambda source: read_rows(source, device, round_number))


def explain(
    location: str, device: str | int | None, round_number: int | None
) -> tuple[list[Explanation], Genesis]:
    """How each row of the history came about, and the genesis that names the parts."""
    device = bounded(device, "device")
    return read_source(
        location, lambda source: (explain_rows(source, device, round_number), source.spec.genesis)
    )


def contributions(location: str, budget: str | None) -> list[Contribution]:
    cents = None if budget is None else in_cents(budget)
    return read_source(location, lambda source: read_contributions(source, cents))


def verify(
    location: str, genesis: str | None, parts: Path | None, remeasure: Path | None
) -> Findings:
    from fedquorum.audit.verify import verify

    if not remeasure:
        return verify(location, genesis, parts, None)
    config = load_config(remeasure)

    from fedquorum.audit.remeasure import measure_with
    from fedquorum.deploy.declarations import parts_file

    return verify(location, genesis, parts or parts_file(config), partial(measure_with, config))


def export(folder: Path, to: Path, round_number: int | Literal["best"] | None) -> int:
    """Return the round whose model was saved."""
    if to.exists():
        raise InputError(f"{to} exists already; choose another --to")

    import safetensors.torch

    from fedquorum.audit.export import committed_model

    round_number, state = committed_model(RunFolder(folder), round_number)
    try:
        write_durably(to, safetensors.torch.save(state))
    except OSError as error:
        raise InputError(f"cannot write {to}: {error.strerror}") from None
    return round_number


def serve(folder: Path, port: int) -> None:
    """Print the address, and answer until interrupted."""
    from fedquorum.audit.server import serve

    run = RunFolder(folder)
    genesis = run.spec.hash
    if not 0 <= port < 2**16:
        raise InputError(f"--port must be from 0 to {2**16 - 1}, not {port}")
    try:
        listener = listen(LOOPBACK, port)
    except InputError as error:
        raise InputError(f"{error}; choose another --port") from None
    with listener:
        print(f"Genesis {genesis}")
        print(f"Explorer and JSON-RPC: {url_of(listener)}  (Ctrl-C stops)", flush=True)
        serve(run, listener)
    # aiohttp took the signal for itself.
    raise KeyboardInterrupt


def prune(folder: Path, keep: int) -> Pruned:
    return prune_folder(folder, keep)
