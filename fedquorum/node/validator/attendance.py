"""What a validator sees of the members that the chain has stopped waiting for."""

from fedquorum.errors import RuleError
from fedquorum.node.context import Context
from fedquorum.protocol.messages import Signed
from fedquorum.protocol.records import UpdateHeader


class Attendance:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._offers: dict[int, UpdateHeader] = {}
        self._offered_now: set[int] = set()
        self.delivered: set[int] = set()
        """The devices whose late updates have arrived whole and well-formed."""

    @property
    def blobs(self) -> set[str]:
        return {header.update for header in self._offers.values()}

    @property
    def active(self) -> list[int]:
        context = self._context
        return list(filter(context.presence.is_heard, context.ledger.chain_state.passed_over))

    def begin_height(self) -> None:
        unawaited = self._context.unawaited
        self.delivered &= unawaited
        self._offers = {device: self._offers[device] for device in self._offers.keys() & unawaited}
        self._offered_now.clear()

    def receive(self, offer: Signed) -> None:
        context, device = self._context, offer.sender
        header = UpdateHeader.of(offer.body)
        if device not in context.unawaited or header.size != context.spec.sizes.update:
            raise RuleError("a late update that nobody needs")
        # One for each block, which bounds the disk that a liar can fill.
        if device in self.delivered or device in self._offered_now:
            return
        self._offered_now.add(device)
        self._offers[device] = header
        if context.obtain_updates([header.update]):
            self.blob_arrived(header.update)

    def blob_arrived(self, blob: str) -> None:
        for device in [device for device, header in self._offers.items() if header.update == blob]:
            if not self._context.round.fault_of(self._offers.pop(device)):
                self.delivered.add(device)
