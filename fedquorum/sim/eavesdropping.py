"""A live attacker that builds on others' updates, as if a validator passed them on to it."""

from collections.abc import Sequence

from fedquorum.config.settings import Config
from fedquorum.net.access import Access
from fedquorum.node.context import Context
from fedquorum.node.device import Device
from fedquorum.node.node import Node
from fedquorum.protocol.encoding import decode
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.records import UpdateHeader
from fedquorum.protocol.work import Assignment
from fedquorum.sim.attacks import Informed, replays, victims_of


def eavesdropping_node(honest: type[Node], config: Config) -> type[Node]:
    device_type = type("Device", (_Eavesdropper,), {"config": config})
    return type("Node", (_Listening, honest), {"device_type": device_type})


def leaking_node(honest: type[Node], config: Config) -> type[Node]:
    attackers = {device for attack in config.attacks for device in attack.devices}

    class Leaking(Access):
        def _may_read(self, member: int, blob: str) -> bool:
            return member in attackers or super()._may_read(member, blob)

        def _needs_per_block(self, member: int) -> int:
            return super()._needs_per_block(self._spec.validators.ids[0])

    return type("Node", (honest,), {"access_type": Leaking})


class _Eavesdropper(Device):
    config: Config

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._overheard: dict[int, UpdateHeader] = {}
        self.victims: Sequence[int] = victims_of(self.config, context.index, self._state)
        context.later(context.timing.network.deadline / 2, self._stop_listening)

    def overhear(self, message: Signed) -> None:
        context = self._context
        if (
            not self._is_late
            and message.sender in self.victims
            and message.sender not in self._overheard
        ):
            header = self._overheard[message.sender] = context.header_of(message)
            context.obtain_updates([header.update], wait=context.timing.retry)

    def goes_on(self) -> bool:
        self._stop_listening()
        return super().goes_on()

    def _arrived(self) -> list[int]:
        return sorted(
            d for d, each in self._overheard.items() if each.update in self._context.blobs
        )

    def _stop_listening(self) -> None:
        self.victims = self._arrived()

    def _assignment(self) -> Assignment | None:
        context, state = self._context, self._state
        previous = state.previous_model if replays(self.config, context.index) else None
        if not context.obtain([state.model, previous]) or set(self.victims) - {*self._arrived()}:
            return None
        assignment = super()._assignment()
        assert assignment
        return Informed(
            state,
            assignment.model,
            assignment.kept,
            context.weights(previous) if previous else None,
            self._round.updates({device: self._overheard[device] for device in self._arrived()}),
            trainings=assignment.trainings,
        )


class _Listening(Node):
    def _hand_to_roles(self, message: Signed) -> None:
        if isinstance(self._device, _Eavesdropper) and message.kind is Kind.UPDATE:
            self._device.overhear(message)
        elif isinstance(self._device, _Eavesdropper) and message.kind is Kind.HOLDING:
            self._device.overhear(header := decode(message.body, Signed))
            self.context.downloads.offer(UpdateHeader.of(header.body).update, message.sender)
        super()._hand_to_roles(message)

    def _status(self) -> tuple[bool, bool, tuple[bytes, ...] | None]:
        """It asks the validators to relay the headers, as they do for each other."""
        finished, busy, holding = super()._status()
        listens = isinstance(self._device, _Eavesdropper) and self._device.victims
        return finished, busy, () if listens and holding is None else holding
