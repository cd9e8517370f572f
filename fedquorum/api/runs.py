"""`run` and `simulate`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedquorum.api.torch_setup import prepare_torch
from fedquorum.config.loading import Table, load_config, override
from fedquorum.config.settings import Config
from fedquorum.deploy.local.keyring import Keyring
from fedquorum.deploy.progress import Progress
from fedquorum.deploy.tracking import tracked
from fedquorum.errors import FedquorumError, InputError, RunError
from fedquorum.node.folder import RunFolder, check_unused, fresh_path


def run(file: Path | None, overrides: Table, out: Path | None, resume: bool) -> Path:
    config, path = _config_and_folder(file, overrides, out, resume)
    prepare_torch(config.training.device == "cuda")

    with _importing():
        from fedquorum.sim.faults import run_staged

    with showing_progress(path) as progress, tracked(config.tracking, progress) as watcher:
        run_staged(config, path, watcher, resume)
    return path


def simulate(
    file: Path | None, overrides: Table, out: Path | None, resume: bool, scheduler: str | None
) -> Path:
    config, path = _config_and_folder(file, overrides, out, resume)
    if config.faults:
        raise InputError(
            "faults happen to processes and consensus; stage them with `fedquorum run`"
        )
    prepare_torch(config.training.device == "cuda")

    with _importing():
        from fedquorum.sim.simulation import run_simulated
        from fedquorum.sim.workers import Workers

    workers = Workers(scheduler=scheduler) if scheduler else None
    with showing_progress(path) as progress, tracked(config.tracking, progress) as watcher:
        run_simulated(config, path, watcher, resume, workers)
    return path


@contextmanager
def showing_progress(folder: Path, to_resume: str = "see --resume") -> Iterator[Progress]:
    progress = Progress(to_resume)
    try:
        with progress:
            yield progress
    except BrokenPipeError:
        raise RunError(
            f"the run in {folder} stopped, because nothing reads its output any more "
            f"(the committed rounds are kept; {to_resume})"
        ) from None
    except OSError, FedquorumError:
        if progress.run:
            progress.run.check_present()
        raise


@contextmanager
def _importing() -> Iterator[None]:
    """Searching PyTorch's objects for garbage takes half a second while it loads."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _config_and_folder(
    file: Path | None, overrides: Table, out: Path | None, resume: bool
) -> tuple[Config, Path]:
    path = out or fresh_path()
    if resume and not out:
        raise InputError("--resume needs --out DIR, the folder of the run")
    if resume and (path / "run.json").exists():
        saved = Keyring.of(RunFolder(path)).config()
        return load_config(file, overrides) if file else override(saved, overrides), path
    config = load_config(file, overrides)
    check_unused(path)
    if resume and not (file or overrides):
        raise InputError(f"{path} holds no run to resume")
    return config, path
