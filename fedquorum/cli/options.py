"""Arguments that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any, Literal

from fedquorum.config.limits import MOST_DIGITS, shortened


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


def add_keys_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--keys", type=Path, default="keys", metavar="DIR", help="the private keys (default: keys)"
    )


def overrides_from(arguments: Namespace) -> dict[str, Any]:
    from fedquorum.config.loading import parse_assignment

    flags = {key: getattr(arguments, key) for key in ("nodes", "rounds", "seed")}
    overrides = dict(map(parse_assignment, arguments.assignments))
    return overrides | {key: value for key, value in flags.items() if value is not None}


def whole_number(text: str) -> int:
    if len(text) > MOST_DIGITS:
        raise ArgumentTypeError(f"{shortened(text)} is over the limit of {MOST_DIGITS} digits")
    try:
        return int(text)
    except ValueError:
        raise ArgumentTypeError(f"expected a whole number, not {text!r}") from None


def round_or_best(text: str) -> int | Literal["best"]:
    return "best" if text.strip().lower() == "best" else whole_number(text)
