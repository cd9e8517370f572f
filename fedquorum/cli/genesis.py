"""`fedquorum genesis`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.api.hosts import genesis
from fedquorum.cli.options import add_config_arguments, overrides_from


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--cards", type=Path, default="cards", metavar="DIR", help="all cards (default: cards)"
    )
    parser.add_argument(
        "--out", type=Path, default="genesis", metavar="DIR", help="the folder (default: genesis)"
    )


def run(arguments: Namespace) -> int:
    founded = genesis(arguments.config, overrides_from(arguments), arguments.cards, arguments.out)
    width = max(len(member.name) for member in founded.members)
    for index, member in enumerate(founded.members):
        addresses = f"at {member.broker}, blobs at {member.blob_service}"
        role = f"validator {index} {addresses}" if member.broker else "device"
        print(f"{member.name:<{width}}  {member.address}  {member.samples:>7} samples  {role}")
    if not founded.tolerated:
        print("With fewer than 4 validators, no faulty one is tolerated.")
    print(f"\nGenesis {founded.hash}")
    print(f"Hand {arguments.out} to every party. All compare this hash, and then each runs:")
    print(f"  fedquorum node CONFIG.toml --hash {founded.hash}")
    return 0
