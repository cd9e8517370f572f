"""`fedquorum audit`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from fedquorum.audit.text import printable

if TYPE_CHECKING:
    from fedquorum.audit.findings import FarOff, Fault, Findings

HEADLINES = {
    "verified": "VERIFIED: the run is complete, and {rounds} hold.",
    "partial": "PARTLY VERIFIED: the run is complete, and no fault was found in {rounds}; "
    "but some of what they decided could not be worked out again.",
    "unfinished": "UNFINISHED: no fault was found in {rounds}. "
    "The run is still going, or it was stopped or cut short.",
    "truncated": "TRUNCATED: no fault was found in {rounds}, but later blocks were removed.",
    "disputed": "DISPUTED: the chain keeps its rules in {rounds}, "
    "but its scores rest on figures that your data does not give.",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("location", metavar="DIR_OR_URL", help="a run folder, or a validator's JSON-RPC address")
    add("--genesis", metavar="HASH", help="the hash that the run's genesis must have")
    add("--parts", type=Path, metavar="FILE", help="your copy of the run's own parts; it is run")
    add(
        "--remeasure",
        type=Path,
        metavar="CONFIG.toml",
        help="measure the attested figures again, on the data of this config of your own",
    )
    add("--format", choices=("text", "json"), default="text")


def run(arguments: Namespace) -> int:
    import msgspec

    from fedquorum.api.reading import verify

    findings = verify(arguments.location, arguments.genesis, arguments.parts, arguments.remeasure)
    if arguments.format == "json":
        print(msgspec.json.format(msgspec.json.encode(findings)).decode())
    else:
        print(*map(printable, _lines(findings)), sep="\n")
    return 0 if findings.passed else 1


def _lines(findings: Findings) -> Iterator[str]:
    yield f"Genesis     {findings.genesis}"
    yield f"Last block  {findings.last_block}"
    offences = [
        f"{each.member} signed two conflicting {each.kind} messages in round {each.round}."
        for each in findings.offences
    ]
    contributions = [f"{share:7.2%}  {name}" for name, share in findings.contributions.items()]
    sections = {
        "Contributions": contributions if findings.passed else [],
        "Epsilon spent": [f"{each:7.3f}  {name}" for name, each in findings.epsilons.items()],
        "Checked": findings.checked,
        "Not checked": findings.unchecked,
        "Notes": findings.notes,
        "Proven by signatures": offences,
        "Far from your measurements": list(map(_far_off, findings.far_off)),
    }
    for heading, entries in sections.items():
        if entries:
            yield from ("", f"{heading}:", *(f"  {entry}" for entry in entries))
    yield ""
    if findings.fault:
        yield from _fault(findings.fault)
    else:
        rounds = f"{findings.rounds} of {findings.planned_rounds} rounds"
        yield HEADLINES[findings.verdict].format(rounds=rounds)


def _far_off(far_off: FarOff) -> str:
    first = far_off.first
    return (
        f"{far_off.validator or 'The median'}, in {far_off.count} of its figures. The first is the "
        f"{first.figure} of {first.device} in round {first.round}: "
        f"attested {first.attested:.6g}, measured {first.measured:.6g}."
    )


def _fault(fault: Fault) -> Iterator[str]:
    place = {"round": fault.round, "device": fault.device, "field": fault.field}
    where = ", ".join(f"{name} {value}" for name, value in place.items() if value is not None)
    yield f"FAULT in {where}: {fault.message}"
    if fault.copy:
        yield f"  in {fault.copy}"
