"""`fedquorum members`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from fedquorum.audit.text import aligned, printable
from fedquorum.cli.options import add_keys_argument

if TYPE_CHECKING:
    from fedquorum.deploy.proposals import Proposal

ACTIONS = {
    "add": "admit the owner of a CARD",
    "remove": "remove the member NAME; any member may remove itself",
    "promote": "make the device NAME a validator, with --broker",
    "demote": "make the validator NAME a device",
    "key": "give a member the new key on a CARD",
    "broker": "move the validator NAME to another --broker",
}


def add_arguments(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, dest="step", metavar="list|propose|approve")
    listing = commands.add_parser("list", help="show the members and the open proposals")
    listing.add_argument(
        "location",
        nargs="?",
        default="run",
        metavar="DIR_OR_URL",
        help="a run folder, or a validator's JSON-RPC address (default: run)",
    )
    listing.add_argument("--format", choices=("table", "json"), default="table")
    propose = commands.add_parser("propose", help="propose a change, and approve it")
    propose.add_argument(
        "action",
        type=str.lower,
        choices=ACTIONS,
        help="; ".join(f"{a}: {text}" for a, text in ACTIONS.items()),
    )
    propose.add_argument("subject", metavar="NAME_OR_CARD")
    propose.add_argument("--broker", metavar="HOST:PORT", help="where the others reach it")
    propose.add_argument("--days", type=float, default=7, help="until it expires (default: 7)")
    approve = commands.add_parser("approve", help="have this party's node sign a proposal")
    approve.add_argument("id", metavar="ID", help="as `fedquorum members list` shows it")
    for each in (propose, approve):
        each.add_argument(
            "--run",
            type=Path,
            default="run",
            metavar="DIR",
            help="this party's run folder (default: run)",
        )
        add_keys_argument(each)


def run(arguments: Namespace) -> int:
    from fedquorum.api import members

    if arguments.step == "list":
        _list(arguments.location, arguments.format)
        return 0
    own = arguments.run, arguments.keys
    if arguments.step == "approve":
        proposal = members.approve(*own, arguments.id)
    else:
        proposal = members.propose(
            *own, arguments.action, arguments.subject, arguments.broker, arguments.days
        )
    print(*map(printable, _lines(proposal)), sep="\n")
    if len(proposal.approved_by) < proposal.needed:
        print(f"Other validators' operators run: fedquorum members approve {proposal.id}")
    print("This party's node signs it while it runs. It is in force once a block holds it.")
    return 0


def _list(location: str, form: str) -> None:
    import msgspec

    from fedquorum.api.members import members, proposals

    entries, open_ones = members(location), proposals(location)
    if form == "json":
        found = msgspec.json.encode({"members": entries, "proposals": open_ones})
        print(msgspec.json.format(found).decode())
        return
    rows = [
        [
            each.name,
            each.role,
            f"{each.first_round} to {each.last_round or 'now'}",
            f"{each.samples:,}",
            each.address,
            each.broker or "",
        ]
        for each in entries
    ]
    headings = ["name", "role", "rounds", "samples", "key", "broker"]
    print(*aligned([headings, *rows], (0, 1, 2, 4, 5)), sep="\n")
    for proposal in open_ones:
        print("", *map(printable, _lines(proposal)), sep="\n")


def _lines(proposal: Proposal) -> Iterator[str]:
    approvers = proposal.approved_by
    yield f"Proposal {proposal.id}: {proposal.change}"
    yield (
        f"  {len(approvers)} of {proposal.needed} approvals ({', '.join(approvers) or 'none'}); "
        f"it expires on {proposal.expires}."
    )
    yield from (f"  {note}" for note in proposal.notes)
