"""A member tests committed models on its own held-out data, for its log only."""

from fedquorum.node.context import Context
from fedquorum.node.events import Tested
from fedquorum.protocol.work import Metrics


class SiteTest:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._last_round = 0
        self._running = 0

    @property
    def is_done(self) -> bool:
        return not self._running and self._last_round >= self._context.ledger.state.round - 1

    def poll(self, has_submitted: bool) -> None:
        context, state = self._context, self._context.ledger.state
        is_due = context.is_complete or (has_submitted and context.options.has_own_test)
        if not (is_due and state.round - 1 > self._last_round and context.obtain([state.model])):
            return
        self._last_round = round_number = state.round - 1
        # A device drops old models, perhaps before the work begins.
        model = context.weights(state.model)

        def record(metrics: Metrics) -> None:
            self._running -= 1
            if metrics:
                context.host.record(Tested(round_number, {**metrics}, context.index))

        self._running += 1
        context.work(lambda: context.learner.evaluate_at_site(model), record)
