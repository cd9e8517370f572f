"""One seed's faults, from the first message until the network has healed and moved on."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from fedquorum.chain.blocks import round_of
from fedquorum.chain.spec import Signer
from fedquorum.errors import RuleError
from fedquorum.net.routing import Audience
from fedquorum.node.events import Committed, Event
from fedquorum.protocol.amendments import Amendment, leaving
from fedquorum.protocol.constants import NEW_RUN
from fedquorum.protocol.encoding import decode, encode
from fedquorum.protocol.messages import VOTES, Kind, Signed
from fedquorum.sim.liars import LIES, lying_node
from fedquorum.sim.schedules.changes import draw_changes, key_for
from fedquorum.sim.schedules.mutation import Mutator
from fedquorum.sim.schedules.referee import Referee, ViolationError
from fedquorum.sim.schedules.stand_ins import OVERFLOW, toy_run
from fedquorum.sim.schedules.transfers import Passage
from fedquorum.sim.schedules.world import LATENCY, Conditions, CrashError, VirtualHost, World

# Messages grow with the square of the size, so small networks get more of the schedules.
SIZES = {4: 85, 5: 6, 6: 3, 7: 5, 10: 1}
# The model's parameters, and how its updates travel.
BLOBS = {(2, "none"): 50, (2, "int8"): 49.8, (150_000, "int8"): 0.2}
ROLES = (*LIES, "twins", "twins", "wipe", "trickle", "dead", *["mutate"] * 5)
DEVICE_ROLES = ("malformed updates", "no updates", "overflowing updates", "mutate")
# Leaders are passed over, and devices no longer waited for, only after several rounds.
LONG_RUN_BLOCKS = 12
TRICKLE_SECONDS = (0.25, 2.0, 30.0)
LONGEST_TROUBLE = 12.0
RECOVERY_SECONDS = 600.0
CHANGING = 0.25


@dataclass(frozen=True)
class _Mutating:
    mutator: Mutator
    kinds: frozenset[Kind]
    sends_original: bool
    known: dict[bytes, bytes]
    """A message that is sent again is changed alike, as a liar's that means to be believed."""


class Schedule(Conditions):
    def __init__(self, seed: int, validators: int | None = None, **world: Any) -> None:
        self._random = draw = random.Random(seed)
        [size] = draw.choices(list(SIZES), list(SIZES.values()))
        size = validators or size
        members = size + (draw.random() < 0.3)
        ids = tuple(sorted(draw.sample(range(members), size)))
        [(parameters, compression)] = draw.choices(list(BLOBS), list(BLOBS.values()))
        self._is_amended = draw.random() < 0.05
        self._least_blocks = LONG_RUN_BLOCKS if draw.random() < 0.02 else 2 + self._is_amended
        rounds = 1 if self._is_amended else 1000
        run = toy_run(
            members, ids, parameters=parameters, rounds=rounds, **{"rules.compression": compression}
        )
        self.world = World(*run, self, **world)
        for host in self.world.hosts:
            host.rounds = 1000
        self.tally: Counter[str] = Counter([f"{size} validators", f"compression {compression}"])
        self._mutating: dict[VirtualHost, _Mutating] = {}
        self._trickling: dict[VirtualHost, float] = {}
        self._withholding: set[VirtualHost] = set()
        self._dead: set[VirtualHost] = set()
        self._faulty: set[int] = set()
        self._referee = Referee(self.world, self._faulty)
        self._heights: Counter[VirtualHost] = Counter()
        self._healed = draw.random() < 0.1
        self._calm = self._healed
        self._loss = draw.choice((0, 0, 0.05, 0.3))
        self._duplication = draw.choice((0, 0, 0.2))
        self._longest_delay = draw.choice((LATENCY, 0.1, 0.1, 2.0))
        self._crash_rate = draw.choice((0, 0, 0.03, 0.1))
        self._splits_steps = draw.random() < 0.4
        self._sides: dict[VirtualHost, bool] = {}
        self._step_sides: dict[tuple[Kind, int, int], dict[VirtualHost, bool]] = {}
        self._wiped: set[int] = set()
        self._changes: list[Amendment] = []
        self._cast_faulty()
        # From a generator of its own, so that a seed's other faults stay what they are.
        if (lots := random.Random(-seed - 1)).random() < CHANGING and not self._is_amended:
            self._plan_changes(lots)
        if not self._calm and draw.random() < 0.5:
            self.world.later(draw.choice((0, draw.uniform(0, 0.6))), self._partition)

    def _cast_faulty(self) -> None:
        """Up to f validators lie, fail, run twice under one key, or lose their disk."""
        draw, world, spec = self._random, self.world, self.world.spec
        first_leaders = [
            leader for height in (1, 2) for leader in spec.validators.rotation(height)[:2]
        ]
        candidates = [*first_leaders, *spec.validators]
        count = spec.validators.tolerated
        chosen = {draw.choice(candidates) for _ in range(count) if draw.random() < 0.8}
        roles = {index: draw.choice(ROLES) for index in sorted(chosen)}
        for host in world.hosts:
            if not host.validates and draw.random() < 0.3:
                roles[host.index] = draw.choice(DEVICE_ROLES)
        for index, role in roles.items():
            if role != "wipe":
                self._faulty.add(index)
                self.tally[role] += 1
                self._cast(world.hosts[index], role)
            elif not self._calm:
                self._wiped.add(index)
                world.later(draw.uniform(0, 1.5), partial(self._wipe, world.hosts[index]))

    def _plan_changes(self, lots: random.Random) -> None:
        world, count = self.world, 1 + (lots.random() < 0.15)
        known = {host.key.address for host in world.hosts}
        for kind, amendment, after in draw_changes(
            lots, world.spec.genesis, self._faulty | self._wiped, count
        ):
            self.tally[kind] += 1
            self._changes.append(amendment)
            for member in (each for each in after.members if each.address not in known):
                known.add(member.address)
                world.hosts.append(
                    VirtualHost(world, member.id, key_for(member.id, member.address))
                )
        for host in world.hosts:
            host.rounds, host.approved = 1000, self._changes[:1]
        if liars := [host for host in world.hosts if host.index in self._faulty]:
            victim = leaving(
                world.spec.genesis,
                lots.choice([v for v in world.spec.validators if v not in self._faulty]),
            )
            liars[0].approved = [Amendment(0, (victim,), 1)]

    def _approve_next(self) -> None:
        spec = self._referee.spec
        due = self._changes[len(spec.amendments) :][:1]
        renewed = [replace(each, proposed=round_of(spec.first_height)) for each in due]
        for host in self.world.hosts:
            if host.index not in self._faulty and renewed:
                host.approved = renewed

    def _vote_as_removed(self, proposal: Signed) -> None:
        """A liar that is no validator any more goes on voting, for whatever is proposed."""
        epoch = self._referee.spec.at(proposal.height)
        for host in self.world.hosts:
            was_validator = (
                host.index in self.world.spec.validators and host.key.address in self.world.spec.ids
            )
            if (
                host.index in self._faulty
                and was_validator
                and not (host.index in epoch.validators and host.key.address in epoch.ids)
            ):
                self.tally["votes of the removed"] += 1
                for kind in (Kind.PREPARE, Kind.COMMIT):
                    vote = Signer(self.world.spec, host.key).sign(
                        kind, proposal.height, proposal.body, proposal.view
                    )
                    host.send(Audience.VALIDATORS, encode(vote))

    def _cast(self, host: VirtualHost, role: str) -> None:
        draw, world = self._random, self.world
        match role:
            case "twins":
                world.hosts.append(twin := VirtualHost(world, host.index))
                twin.learner.step, twin.rounds = draw.choice((1.0, 2.0)), draw.choice((7, 1000))
            case "mutate":
                kinds = frozenset(draw.sample(list(Kind), draw.choice((3, 7, len(Kind)))))
                mutator = Mutator(host.signer, random.Random(draw.random()))
                self._mutating[host] = _Mutating(mutator, kinds, draw.random() < 0.5, {})
            case "trickle":
                self._trickling[host] = draw.choice(TRICKLE_SECONDS)
            case "dead":
                self._dead.add(host)
            case "no updates":
                self._withholding.add(host)
            case "overflowing updates":
                host.learner.step = draw.uniform(OVERFLOW, 45 * OVERFLOW)
            case "malformed updates":
                host.learner.step = math.nan
            case _:
                host.node_type = lying_node({role: 1})

    def play(self) -> Counter[str]:
        """Raise `ViolationError`, or return counts of what happened."""
        world, draw, chain = self.world, self._random, self._referee.chain
        for host in world.hosts:
            if host not in self._dead:
                host.start()
        if not self._healed:
            blocks = draw.randint(1, 3) + 2 * len(self._changes)
            world.run(LONGEST_TROUBLE * draw.random() ** 2, lambda: len(chain) >= blocks)
            self._healed = True
        # Progress means one more block, a whole round at least, with every honest node there.
        target = max(self._least_blocks, len(chain) + 1)
        honest = [host for host in world.hosts if host.index not in self._faulty]

        def has_progressed() -> bool:
            if len(chain) < target or len((spec := self._referee.spec).amendments) < len(
                self._changes
            ):
                return False
            height = max(target, spec.first_height + 1 if self._changes else 0)
            return all(self._heights[h] >= height for h in honest if h.key.address in spec.ids)

        if not world.run(RECOVERY_SECONDS, has_progressed):
            raise ViolationError(f"the healed network did not reach height {target}")
        if self._calm:
            sealed = {message.sender for message in chain[0].messages}
            if not sealed >= {h.index for h in honest if h.key.address in world.spec.ids}:
                raise ViolationError("an honest update was censored")
        return self.tally + Counter(
            {
                "blocks": len(chain),
                "view changes": self._referee.view_changes,
                "messages": world.deliveries,
                "vetoes": sum(bool(b.settlement and b.settlement.vetoed) for b in chain),
                "amendments": sum(bool(block.approvals) for block in chain),
                "leaders passed over": len(chain[-1].chain_state.passed_over),
                "devices not waited for": len(chain[-1].chain_state.unawaited(NEW_RUN)),
            }
        )

    def delays(
        self, sender: VirtualHost, receiver: VirtualHost, message: Signed
    ) -> Iterable[float]:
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

    def passage(self, sender: VirtualHost, receiver: VirtualHost, size: int) -> Passage:
        chance = self._random.random
        spoils = sender in self._mutating and chance() < 0.5
        if trickle := self._trickling.get(sender) or self._trickling.get(receiver):
            return Passage(trickle)
        if self._healed:
            return Passage(LATENCY * (2 + chance()), spoils)
        if self._sides.get(sender) != self._sides.get(receiver) or chance() < self._loss:
            return Passage(math.inf)
        return Passage(LATENCY + self._longest_delay * chance() ** 3, spoils)

    def job_seconds(self, host: VirtualHost) -> float:
        straggles = not self._healed and self._random.random() < 0.02
        return self._random.uniform(0, 2 * LONGEST_TROUBLE if straggles else 0.1)

    def write(self, host: VirtualHost, action: Callable[[], None]) -> None:
        if self._healed or self._random.random() >= self._crash_rate:
            action()
            return
        if self._random.random() < 0.5:
            action()
        self.tally["crashes"] += 1
        self._restart_soon(host)
        raise CrashError

    def sent(self, host: VirtualHost, message: Signed, data: bytes) -> Iterable[bytes]:
        if host in self._withholding and message.kind in (Kind.UPDATE, Kind.LATE_UPDATE):
            return ()
        self._referee.sent(host, message, len(data))
        if self._changes and message.kind is Kind.PRE_PREPARE:
            self._vote_as_removed(message)
        liar = self._mutating.get(host)
        if liar is None or message.kind not in liar.kinds:
            return (data,)
        if data not in liar.known:
            liar.known[data] = liar.mutator.mutated(data)
            self.tally["mutated messages"] += 1
            with suppress(RuleError):
                if host.spec.is_authentic(lie := decode(liar.known[data], Signed)):
                    self._referee.sent(host, lie, 0)
        return (liar.known[data], data) if liar.sends_original else (liar.known[data],)

    def logged(self, host: VirtualHost, event: Event) -> None:
        if isinstance(event, Committed):
            self._heights[host] = event.height
            self._referee.committed(host, event.height)
            if self._changes:
                self._approve_next()

    def _restart_soon(self, host: VirtualHost) -> None:
        def restart() -> None:
            # The crash may have come between storing a block and logging it.
            self._heights[host] = height = host.store.height
            if height:
                self._referee.committed(host, height)
            host.start()

        self.world.later(
            self._random.choice((0.0, 0.05, 1.0, 8.0)) * self._random.random(), restart
        )

    def _wipe(self, host: VirtualHost) -> None:
        if self._healed:
            return
        self.tally["lost stores"] += 1
        host.kill()
        host.wipe()
        self._heights[host], host.has_left = 0, False
        self._restart_soon(host)

    def _partition(self) -> None:
        if not self._healed:
            self._sides = {} if self._sides and self._random.random() < 0.5 else self._split()
            self.tally["partitions"] += bool(self._sides)
            self.world.later(self._random.uniform(0, LONGEST_TROUBLE), self._partition)

    def _split(self) -> dict[VirtualHost, bool]:
        return {host: self._random.random() < 0.5 for host in self.world.hosts}
