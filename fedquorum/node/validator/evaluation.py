"""Scoring each round's model on the test data, for the log only. Validators take turns."""

from fedquorum.node.context import Context
from fedquorum.node.events import Evaluated, Tested


class Evaluation:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._last_round = 0
        self._due: tuple[int, str] | None = None
        self._proposer: int | None = None
        self.running = 0

    def begin_height(self) -> None:
        """A model is its proposer's to score. Everyone scores the last, or a silent proposer's."""
        context, ledger = self._context, self._context.ledger
        if ledger.sealing and ledger.height > 1:
            self._proposer = ledger.store.block(ledger.height - 1).block.proposer
        round_number = ledger.state.round - 1
        if self._proposer is None or round_number <= self._last_round:
            return
        if context.is_outdated and not context.is_complete:
            return
        proposer = self._proposer
        # A party sees only its own log, and has its own test data.
        own = proposer == context.index or context.options.standalone
        is_gone = proposer not in context.spec.validators or context.presence.silent([proposer])
        if own or context.is_complete or is_gone:
            self.poll()
            self._last_round, self._due = round_number, (round_number, ledger.state.model)

    def poll(self) -> None:
        context = self._context
        if self._due is None or self._due[1] not in context.blobs:
            return
        (round_number, model), self._due = self._due, None
        is_own = context.options.tests_only_its_site

        def record(metrics: dict[str, float]) -> None:
            self.running -= 1
            if is_own:
                context.host.record(Tested(round_number, {**metrics}, context.index))
                del metrics["samples"]
            context.host.record(Evaluated(round_number, {**metrics}))

        self.running += 1
        evaluate = context.learner.evaluate_at_site if is_own else context.learner.evaluate
        context.work(lambda: evaluate(context.weights(model)), record)
