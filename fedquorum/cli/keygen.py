"""`fedquorum keygen`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.api.hosts import keygen
from fedquorum.audit.text import printable
from fedquorum.cli.options import add_config_arguments, add_keys_argument, overrides_from


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--name", required=True, help="this party; a founder is among the config's names"
    )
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
    parser.add_argument(
        "--genesis",
        type=Path,
        metavar="DIR",
        help="for a network that runs already: its genesis folder",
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
        genesis=arguments.genesis,
    )
    print(f"{made.name} is {made.address}, with {made.samples} training samples.")
    print("\nThe card reveals:", *(f"  {printable(line)}" for line in made.reveals), "", sep="\n")
    print(f"Keep private: {arguments.keys}")
    command = "members propose" if arguments.genesis else "genesis"
    print(f"Hand to whoever runs `fedquorum {command}`: {made.card}")
    return 0
