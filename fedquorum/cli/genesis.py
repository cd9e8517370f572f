"""`fedquorum genesis`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedquorum.cli.options import add_config_arguments, config_from


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument(
        "--cards", type=Path, default="cards", metavar="DIR", help="all cards (default: cards)"
    )
    parser.add_argument(
        "--out", type=Path, default="genesis", metavar="DIR", help="the folder (default: genesis)"
    )


def run(arguments: Namespace) -> int:
    config = config_from(arguments)

    from fedquorum.deploy.cards import read_cards
    from fedquorum.deploy.joining import join

    spec = join(config, read_cards(arguments.cards), arguments.out)
    genesis = spec.genesis
    assert genesis.hosts
    width = max(len(member.name) for member in genesis.members)
    brokers = dict(enumerate(genesis.hosts.brokers))
    for index, member in enumerate(genesis.members):
        role = f"validator {index} at {brokers[index]}" if index in brokers else "device"
        print(f"{member.name:<{width}}  {member.address}  {member.samples:>7} samples  {role}")
    if not spec.validators.tolerated:
        print("With fewer than 4 validators, no faulty one is tolerated.")
    print(f"\nGenesis {spec.hash}")
    print(f"Hand {arguments.out} to every party. All compare this hash, and then each runs:")
    print(f"  fedquorum node CONFIG.toml --hash {spec.hash}")
    return 0
