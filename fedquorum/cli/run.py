"""`fedquorum run`, and what it shares with `simulate`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.cli.options import add_config_arguments, config_from, overrides_from
from fedquorum.config.loading import override
from fedquorum.config.settings import Config
from fedquorum.errors import InputError


def add_run_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="the run folder (default: a new one under runs/)"
    )
    parser.add_argument(
        "--resume", action="store_true", help="go on in --out; more --rounds extend the run"
    )


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)


def config_and_folder(arguments: Namespace) -> tuple[Config, Path]:
    from fedquorum.deploy.local.keyring import Keyring
    from fedquorum.node.folder import RunFolder, check_unused, fresh_path

    path = arguments.out or fresh_path()
    if arguments.resume and not arguments.out:
        raise InputError("--resume needs --out DIR, the folder of the run")
    if arguments.resume and (path / "run.json").exists():
        saved = Keyring(RunFolder(path).spec).config()
        if not arguments.config:
            return override(saved, overrides_from(arguments)), path
        return config_from(arguments), path
    config = config_from(arguments)
    check_unused(path)
    if arguments.resume and not (arguments.config or overrides_from(arguments)):
        raise InputError(f"{path} holds no run to resume")
    return config, path


def run(arguments: Namespace) -> int:
    config, path = config_and_folder(arguments)

    from fedquorum.deploy.progress import Progress
    from fedquorum.sim.faults import run_staged

    with Progress() as progress:
        run_staged(config, path, progress, arguments.resume)
    return 0
