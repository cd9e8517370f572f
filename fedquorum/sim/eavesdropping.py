"""A live attacker that builds on others' updates, which any member can read."""

from collections.abc import Sequence

from fedquorum.config.settings import Config
from fedquorum.node.context import Context
from fedquorum.node.device import Device
from fedquorum.node.node import Node
from fedquorum.protocol.messages import Kind, Signed
from fedquorum.protocol.work import Assignment
from fedquorum.sim.attacks import Informed, replays, victims_of


def eavesdropping_node(honest: type[Node], config: Config) -> type[Node]:
    device_type = type("Device", (_Eavesdropper,), {"config": config})
    return type("Node", (_Listening, honest), {"device_type": device_type})


class _Eavesdropper(Device):
    config: Config

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._overheard: dict[int, str] = {}
        self.victims: Sequence[int] = victims_of(self.config, context.index, self._state)
        context.later(context.timing.network.deadline / 2, self._stop_listening)

    def overhear(self, message: Signed) -> None:
        context = self._context
        if (
            not self._is_late
            and message.sender in self.victims
            and message.sender not in self._overheard
        ):
            blob = self._overheard[message.sender] = context.header_of(message).update
            if blob not in context.blobs:
                context.transfers.want(blob, context.other_validators(), pusher=message.sender)

    def goes_on(self) -> bool:
        self._stop_listening()
        return super().goes_on()

    def _arrived(self) -> list[int]:
        return sorted(d for d, blob in self._overheard.items() if blob in self._context.blobs)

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
            {device: context.weights(self._overheard[device]) for device in self._arrived()},
        )


class _Listening(Node):
    def _hand_to_roles(self, message: Signed) -> None:
        if isinstance(self._device, _Eavesdropper) and message.kind is Kind.UPDATE:
            self._device.overhear(message)
        super()._hand_to_roles(message)

    def _status(self) -> tuple[bool, bool, tuple[bytes, ...] | None]:
        """It asks the validators to relay the headers, as they do for each other."""
        finished, busy, holding = super()._status()
        listens = isinstance(self._device, _Eavesdropper) and self._device.victims
        return finished, busy, () if listens and holding is None else holding
