"""`fedquorum contributions`."""

import sys
from argparse import ArgumentParser, Namespace

from fedquorum.audit.text import aligned, csv_text


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("location", metavar="DIR_OR_URL", help="a run folder, or a validator's JSON-RPC address")
    add("--budget", metavar="AMOUNT", help="divide this among the devices, such as 2500.50")
    add("--format", choices=("table", "csv", "json"), default="table")


def run(arguments: Namespace) -> int:
    import msgspec

    from fedquorum.api.reading import contributions

    rows = contributions(arguments.location, arguments.budget)
    records = msgspec.to_builtins(rows)
    if arguments.format == "json":
        encoded = msgspec.json.Encoder(decimal_format="number").encode(rows)
        print(msgspec.json.format(encoded).decode())
    elif arguments.format == "csv":
        sys.stdout.write(csv_text([records[0], *(record.values() for record in records)]))
    else:
        cells = [
            [row.device, f"{row.samples:,}", f"{row.contribution:.2%}"]
            + ([] if row.amount is None else [f"{row.amount:,}"])
            for row in rows
        ]
        print(*aligned([list(records[0]), *cells], (0,)), sep="\n")
    return 0
