"""The arguments that name a config, shared by the commands that run one."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from fedquorum.config.loading import load_config, parse_assignment
from fedquorum.config.settings import Config


def add_config_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", type=Path, metavar="CONFIG.toml")
    parser.add_argument("--nodes", metavar="N", help="how many devices train")
    parser.add_argument("--rounds", metavar="R", help="how many rounds they train")
    parser.add_argument("--seed", metavar="S", help="the source of all randomness")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        dest="assignments",
        help="override a setting, such as data.name=mnist; may be repeated",
    )


def overrides_from(arguments: Namespace) -> dict[str, Any]:
    flags = {key: getattr(arguments, key) for key in ("nodes", "rounds", "seed")}
    overrides = dict(map(parse_assignment, arguments.assignments))
    return overrides | {key: value for key, value in flags.items() if value is not None}


def config_from(arguments: Namespace) -> Config:
    return load_config(arguments.config, overrides_from(arguments))
