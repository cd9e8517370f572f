"""Validators that break the protocol on purpose, for staged faults and the fault simulator."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from fedquorum.chain.blocks import Certified
from fedquorum.chain.consensus.pbft import Claim, Justification, Prepared, digest_of
from fedquorum.chain.ledger import Content
from fedquorum.net.routing import Audience
from fedquorum.net.wire import Blocks
from fedquorum.node.context import Context
from fedquorum.node.node import Node
from fedquorum.node.validator.sealing import Sealing
from fedquorum.node.validator.settling import Settling
from fedquorum.node.validator.voting import Validator
from fedquorum.protocol.encoding import decode, encode, hash_of
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import Attestation, Figures, UpdateHeader
from fedquorum.scoring.fixed import LIMIT, ONE

LIES = (
    "silent",
    "equivocate",
    "forge",
    "wrong-scores",
    "wrong-model",
    "false-attestation",
    "censor",
)


def lying_node(lies: Mapping[str, int]) -> type[Node]:
    """A node that tells each of these lies, from the given round on."""
    namespace = {"lies": lies}

    class LyingNode(Node):
        sealing_type = type("Sealing", (_Censoring,), namespace)
        settling_type = type("Settling", (_Falsifying,), namespace)
        validator_type = type("Validator", (_Deceiving,), namespace)

    return LyingNode


class _Liar:
    lies: Mapping[str, int]
    _context: Context

    def tells(self, lie: str) -> bool:
        return lie in self.lies and self.lies[lie] <= self._context.ledger.state.round


class _Censoring(_Liar, Sealing):
    def content(self) -> Content:
        messages, _, approvals = super().content()
        if self.tells("censor"):
            victim = max(
                {message.sender for message in messages} - {self._context.index}, default=0
            )
            messages = [message for message in messages if message.sender != victim]
        return Content(messages, None, approvals)


class _Falsifying(_Liar, Settling):
    def _attest(self, found: Attestation | None) -> None:
        if self.tells("silent"):
            found = None
        elif found and self.tells("false-attestation"):
            found = replace(found, figures=_extremes(found.figures, self._context.index))
            self._overdue = self._context.spec.genesis.present
        super()._attest(found)

    def content(self) -> Content:
        attestations, settlement, _ = super().content()
        assert settlement
        if self.tells("wrong-scores"):
            outcomes = tuple(
                replace(outcome, score=ONE if device == self._context.index else 0)
                for device, outcome in enumerate(settlement.outcomes)
            )
            settlement = replace(settlement, outcomes=outcomes)
        if self.tells("wrong-model"):
            following = replace(settlement.following, model=hash_of(b"a model of its own"))
            settlement = replace(settlement, following=following)
        return Content(attestations, settlement)


class _Deceiving(_Liar, Validator):
    _rival: tuple[int, bytes] | None = None
    """A view that it leads, and the digest of its second proposal there."""

    def _refuse(self, leader: int, error: Exception) -> None:
        """A liar complains of nothing, least of all of its own proposals."""

    def _send(self, messages: Iterable[Signed]) -> None:
        for message in messages:
            if self.tells("forge"):
                self._forge(message.view)
            if self.tells("equivocate"):
                self._equivocate(message)
            elif not self.tells("silent"):
                super()._send([message])

    def _equivocate(self, message: Signed) -> None:
        """Half of the others hear one thing and half another; one of them hears both."""
        context, view = self._context, message.view
        sign, height = context.signer.sign, message.height
        if message.kind is Kind.PRE_PREPARE:
            value = self._rival_value()
            self._rival = view, digest_of(value)
            proof = encode(replace(decode(message.proof, Justification), value=value))
            rivals = [sign(Kind.PRE_PREPARE, height, digest_of(value), view, proof)]
            rivals += [sign(kind, height, digest_of(value), view) for kind in _BALLOTS]
        elif message.kind is Kind.VIEW_CHANGE:
            rivals = [sign(Kind.VIEW_CHANGE, height, encode(Claim()), view)]
        else:
            leads = self._rival and self._rival[0] == view
            digest = self._rival[1] if self._rival and leads else digest_of(message.body)
            rivals = [sign(message.kind, height, digest, view)]
        others = [other for other in context.spec.validators if other != context.index]
        half = len(others) // 2
        for other in others[: half + 1]:
            context.messaging.forward(other, message)
        for other in others[half:]:
            for rival in rivals:
                context.messaging.forward(other, rival)

    def _rival_value(self) -> bytes:
        """Another valid block: the same, but for a second version of the liar's own message."""
        context, stage = self._context, self.stage
        if stage.ready_since is None:
            return b"no block"
        messages = [
            self._second_version(message) if message.sender == context.index else message
            for message in stage.content().messages
        ]
        content = stage.content()._replace(messages=messages)
        if isinstance(stage, Settling):
            content = stage.content_of(messages)
        return context.ledger.build(context.signer, content)[0].to_bytes()

    def _second_version(self, message: Signed) -> Signed:
        if message.kind is Kind.UPDATE:
            header = UpdateHeader.of(message.body)
            body = encode(replace(header, loss=0 if header.loss else 1))
        else:
            attestation = decode(message.body, Attestation)
            figures = _extremes(attestation.figures, message.sender + 1)
            body = encode(replace(attestation, figures=figures))
        return self._context.signer.sign(message.kind, message.height, body)

    def _forge(self, view: int) -> None:
        """Pass off a block that omits everything as committed, as prepared and as justified."""
        context = self._context
        ledger, signer, spec = context.ledger, context.signer, context.spec
        if not ledger.sealing:
            return
        height, block = ledger.height, ledger.build(signer, Content(()))[0]
        value, later = block.to_bytes(), view + 1
        while ledger.leaders[later % len(ledger.leaders)] != context.index:
            later += 1

        def certificates(kind: Kind, body: bytes, at_view: int) -> list[tuple[Signed, ...]]:
            own = signer.sign(kind, height, body, at_view)
            impersonated = tuple(
                replace(own, sender=other)
                for other in spec.validators.ids[: spec.validators.quorum]
            )
            return [(own,), (own,) * spec.validators.quorum, impersonated]

        digest = digest_of(value)
        for commits in certificates(Kind.COMMIT, digest, view):
            blocks = encode(Blocks((Certified(block, commits).to_bytes(),)))
            context.messaging.send(Audience.EVERYONE, Kind.BLOCK, height, blocks)
        forgeries = [
            signer.sign(Kind.VIEW_CHANGE, height, encode(Claim(view, digest)), view + 1, proof)
            for prepares in certificates(Kind.PREPARE, digest, view)
            for proof in [encode(Prepared(value, prepares))]
        ] + [
            signer.sign(
                Kind.PRE_PREPARE, height, digest, later, encode(Justification(value, changes))
            )
            for changes in certificates(Kind.VIEW_CHANGE, encode(Claim()), later)
        ]
        super()._send(forgeries)


_BALLOTS = (Kind.PREPARE, Kind.COMMIT)


def _extremes(figures: Figures, parity: int) -> Figures:
    return {
        name: tuple(LIMIT if (place + parity) % 2 else -LIMIT for place in range(len(values)))
        for name, values in figures.items()
    }
