"""`members`: who they are, and proposals to change them."""

from pathlib import Path

from fedquorum.audit.roster import Entry, roster
from fedquorum.audit.source import is_url, read_source
from fedquorum.config.limits import bounded
from fedquorum.deploy.key_folder import KeyFolder
from fedquorum.deploy.proposals import Action, Proposal, Proposals
from fedquorum.node.folder import RunFolder


def members(location: str) -> list[Entry]:
    if is_url(location):
        return read_source(location, lambda source: roster(source.follow(source.height)))
    return roster(RunFolder(Path(location)).spec)


def proposals(location: str) -> list[Proposal]:
    """Only a party's folder has any."""
    run = None if is_url(location) else RunFolder(Path(location))
    return Proposals(run).open() if run and run.spec.genesis.hosts and run.nodes() else []


def propose(
    folder: Path, keys: Path, action: Action, subject: str, broker: str | None, days: float
) -> Proposal:
    subject = bounded(subject, "the name or card")
    return Proposals(RunFolder(folder)).propose(KeyFolder(keys), action, subject, broker, days)


def approve(folder: Path, keys: Path, proposal: str) -> Proposal:
    return Proposals(RunFolder(folder)).approve(KeyFolder(keys), bounded(proposal, "the id"))
