"""`fedquorum keygen`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.api.hosts import keygen
from fedquorum.cli.options import add_config_arguments, overrides_from


def add_keys_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--keys", type=Path, default="keys", metavar="DIR", help="the private keys (default: keys)"
    )


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--name", required=True, help="this party, among the config's names")
    parser.add_argument(
        "--broker", metavar="HOST:PORT", help="where the others reach this validator"
    )
    add_keys_argument(parser)
    parser.add_argument(
        "--card", type=Path, metavar="FILE", help="the public card (default: cards/NAME.card)"
    )
    parser.add_argument(
        "--like", type=Path, metavar="DIR", help="encode the data as the cards in DIR do together"
    )


def run(arguments: Namespace) -> int:
    made = keygen(
        arguments.config,
        overrides_from(arguments),
        name=arguments.name,
        broker=arguments.broker,
        keys=arguments.keys,
        card=arguments.card,
        like=arguments.like,
    )
    print(f"{made.name} is {made.address}, with {made.samples} training samples.")
    print(f"Keep private: {arguments.keys}")
    print(f"Hand to whoever runs `fedquorum genesis`: {made.card}")
    return 0
