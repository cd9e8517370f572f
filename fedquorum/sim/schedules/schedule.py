"""One seed's faults, from the first message until the network has healed and moved on."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from fedquorum.chain.consensus.pbft import VOTES
from fedquorum.node.events import Committed, Event
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.sim.liars import LIES, lying_node
from fedquorum.sim.schedules.referee import Referee, ViolationError
from fedquorum.sim.schedules.stand_ins import toy_run
from fedquorum.sim.schedules.world import LATENCY, Conditions, CrashError, Seat, World

# Messages grow with the square of the size, so small networks get more of the schedules.
SIZES = {4: 60, 5: 14, 6: 10, 7: 12, 10: 4}
LONGEST_TROUBLE = 12.0
RECOVERY_SECONDS = 600.0


class Schedule(Conditions):
    def __init__(self, seed: int, validators: int | None = None, **world: Any) -> None:
        self._random = draw = random.Random(seed)
        [size] = draw.choices(list(SIZES), list(SIZES.values()))
        size = validators or size
        self.world = World(*toy_run(size + (draw.random() < 0.3), size), self, **world)
        self.tally: Counter[str] = Counter({f"{size} validators": 1})
        self._faulty: set[int] = set()
        self._referee = Referee(self.world, self._faulty)
        self._heights: Counter[Seat] = Counter()
        self._healed = draw.random() < 0.1
        self._calm = self._healed
        self._loss = draw.choice((0, 0, 0.05, 0.3))
        self._duplication = draw.choice((0, 0, 0.2))
        self._longest_delay = draw.choice((LATENCY, 0.1, 0.1, 2.0))
        self._crash_rate = draw.choice((0, 0, 0.03, 0.1))
        self._splits_steps = draw.random() < 0.4
        self._sides: dict[Seat, bool] = {}
        self._step_sides: dict[tuple[Kind, int, int], dict[Seat, bool]] = {}
        self._cast_faulty()
        if not self._calm and draw.random() < 0.5:
            self.world.later(draw.choice((0, draw.uniform(0, 0.6))), self._partition)

    def _cast_faulty(self) -> None:
        """Up to f validators lie, run twice under one key, or lose their disk."""
        draw, world, spec = self._random, self.world, self.world.spec
        first_leaders = [spec.leader(height, view) for height in (1, 2) for view in (0, 1)]
        candidates = [*first_leaders, *spec.validators]
        chosen = {
            draw.choice(candidates) for _ in range(spec.validators.tolerated) if draw.random() < 0.8
        }
        for index in sorted(chosen):
            seat, role = world.seats[index], draw.choice((*LIES, "twins", "twins", "wipe"))
            if role == "wipe":
                if not self._calm:
                    world.later(draw.uniform(0, 1.5), partial(self._wipe, seat))
                continue
            self._faulty.add(index)
            self.tally[role] += 1
            if role == "twins":
                world.seats.append(twin := Seat(world, index))
                twin.learner.step = draw.choice((1.0, 2.0))
            else:
                seat.node_type = lying_node({role: 1})
        for seat in world.seats:
            if not seat.validates and draw.random() < 0.2:
                self._faulty.add(seat.index)
                self.tally["malformed updates"] += 1
                seat.learner.step = math.nan

    def play(self) -> Counter[str]:
        """Raise `ViolationError`, or return counts of what happened."""
        world, draw, chain = self.world, self._random, self._referee.chain
        world.start()
        if not self._healed:
            blocks = draw.randint(1, 3)
            world.run(draw.uniform(0, LONGEST_TROUBLE), lambda: len(chain) >= blocks)
            self._healed = True
        # Progress means one more block, a whole round at least, with every honest node there.
        target = max(2, len(chain) + 1)
        honest = [seat for seat in world.seats if seat.index not in self._faulty]

        def has_progressed() -> bool:
            return len(chain) >= target and all(self._heights[seat] >= target for seat in honest)

        if not world.run(RECOVERY_SECONDS, has_progressed):
            raise ViolationError(f"the healed network did not reach height {target}")
        if self._calm:
            sealed = {message.sender for message in chain[0].messages}
            if not sealed >= {seat.index for seat in honest}:
                raise ViolationError("an honest update was censored")
        return self.tally + Counter(
            {
                "blocks": len(chain),
                "view changes": self._referee.view_changes,
                "messages": world.deliveries,
            }
        )

    def delays(self, sender: Seat, receiver: Seat, message: Signed) -> Iterable[float]:
        chance = self._random.random
        if self._healed:
            return (LATENCY * (1 + chance()),)
        sides = self._sides
        if self._splits_steps and message.kind in VOTES:
            # As in Twins, each step of each view can have a partition of its own.
            step = message.kind, message.height, message.view
            if step not in self._step_sides:
                self._step_sides[step] = self._split() if chance() < 0.35 else {}
            sides = sides or self._step_sides[step]
        if sides.get(sender) != sides.get(receiver) or chance() < self._loss:
            return ()
        copies = 1 + (chance() < self._duplication)
        return [self._longest_delay * chance() ** 3 for _ in range(copies)]

    def job_seconds(self, seat: Seat) -> float:
        straggles = not self._healed and self._random.random() < 0.02
        return self._random.uniform(0, 2 * LONGEST_TROUBLE if straggles else 0.1)

    def write(self, seat: Seat, action: Callable[[], None]) -> None:
        if self._healed or self._random.random() >= self._crash_rate:
            action()
            return
        if self._random.random() < 0.5:
            action()
        self.tally["crashes"] += 1
        self._restart_soon(seat)
        raise CrashError

    def sent(self, seat: Seat, message: Signed) -> None:
        self._referee.sent(seat, message)

    def logged(self, seat: Seat, event: Event) -> None:
        if isinstance(event, Committed):
            self._heights[seat] = event.height
            self._referee.committed(seat, event.height)

    def _restart_soon(self, seat: Seat) -> None:
        def restart() -> None:
            # The crash may have come between storing a block and logging it.
            self._heights[seat] = height = seat.store.height
            if height:
                self._referee.committed(seat, height)
            seat.start()

        self.world.later(
            self._random.choice((0.0, 0.05, 1.0, 8.0)) * self._random.random(), restart
        )

    def _wipe(self, seat: Seat) -> None:
        if self._healed:
            return
        self.tally["lost stores"] += 1
        seat.kill()
        seat.wipe()
        self._heights[seat] = 0
        self._restart_soon(seat)

    def _partition(self) -> None:
        if not self._healed:
            self._sides = {} if self._sides and self._random.random() < 0.5 else self._split()
            self.tally["partitions"] += bool(self._sides)
            self.world.later(self._random.uniform(0, LONGEST_TROUBLE), self._partition)

    def _split(self) -> dict[Seat, bool]:
        return {seat: self._random.random() < 0.5 for seat in self.world.seats}
