"""The base of learners that misbehave."""

from fedquorum.protocol.records import Figures
from fedquorum.protocol.weights import Weights
from fedquorum.protocol.work import Assignment, Learner, Metrics, Pace, Sealed, Trained


class LearnerWrapper:
    """Does what the learner inside does, until a subclass overrides it."""

    def __init__(self, inner: Learner) -> None:
        self._inner = inner

    def train(self, assignment: Assignment, pace: Pace) -> Trained:
        return self._inner.train(assignment, pace)

    def planned_samples(self, samples: int) -> int:
        return self._inner.planned_samples(samples)

    def measure(self, sealed: Sealed) -> Figures:
        return self._inner.measure(sealed)

    def answers_finitely(self, weights: Weights) -> bool:
        return self._inner.answers_finitely(weights)

    def validation_loss(self, weights: Weights) -> float:
        return self._inner.validation_loss(weights)

    def evaluate(self, model: Weights) -> Metrics:
        return self._inner.evaluate(model)

    def evaluate_at_site(self, model: Weights) -> Metrics:
        return self._inner.evaluate_at_site(model)
