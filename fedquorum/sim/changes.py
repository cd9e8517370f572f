"""Staging the config's changes of the members, as if every operator had approved them."""

from dataclasses import replace

from fedquorum.chain.ledger import Ledger
from fedquorum.config.settings import Config
from fedquorum.node.member import NodeSetup
from fedquorum.node.validator.sealing import Sealing
from fedquorum.protocol.amendments import Amendment, Change, Role, leaving
from fedquorum.protocol.encoding import decode
from fedquorum.protocol.genesis import Genesis


def staged_changes(config: Config, genesis: Genesis, round_number: int) -> Amendment:
    """Those that this round's seal must hold, which may be none."""
    changes = []
    for change in config.changes:
        member, role = (
            genesis.members[change.node],
            Role.VALIDATOR if change.validator else Role.DEVICE,
        )
        if change.round == round_number + 1:
            joining = Change(member.name, role, member.address, member.samples)
            changes.append(joining if change.kind == "join" else leaving(genesis, member.id))
    return Amendment(0, tuple(changes), round_number if changes else 0)


def due_amendment(config: Config, ledger: Ledger) -> Amendment | None:
    """With more rounds, if the config asks for them: a seal holds one amendment."""
    staged = staged_changes(config, ledger.spec.genesis, ledger.state.round)
    rounds = config.rounds if config.rounds > ledger.chain_state.planned_rounds else 0
    return Amendment(rounds, staged.changes, staged.proposed) if rounds or staged.changes else None


def with_changes(node: NodeSetup, config: Config) -> NodeSetup:
    def approved(ledger: Ledger) -> list[Amendment]:
        return [each for each in [due_amendment(config, ledger)] if each and each.changes]

    class Punctual(Sealing):
        @property
        def _has_approvals(self) -> bool:
            if not (due := approved(self._context.ledger)):
                return super()._has_approvals
            return [decode(each.body, Amendment) for each in self._approvals.quorum()[:1]] == due

    sealing = node.node_type.sealing_type
    sealing = Punctual if sealing is Sealing else type("Sealing", (Punctual, sealing), {})
    node_type = type("Node", (node.node_type,), {"sealing_type": sealing})
    return replace(node, options=replace(node.options, approved=approved), node_type=node_type)
