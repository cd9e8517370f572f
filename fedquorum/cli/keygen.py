"""`fedquorum keygen`"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from urllib.parse import quote

from fedquorum.cli.options import add_config_arguments, config_from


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
    config = config_from(arguments)

    from fedquorum.deploy.cards import read_cards
    from fedquorum.deploy.keygen import make_card

    like = read_cards(arguments.like) if arguments.like else ()
    path = arguments.card or Path("cards", f"{quote(arguments.name, safe='')}.card")
    card = make_card(config, arguments.name, arguments.broker, arguments.keys, path, like)
    print(f"{card.name} is {card.address}, with {card.samples} training samples.")
    print(f"Keep private: {arguments.keys}")
    print(f"Hand to whoever runs `fedquorum genesis`: {path}")
    return 0
