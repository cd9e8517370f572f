"""What a device has charged to its privacy budget. The file lies apart from the node's store."""

from collections.abc import Container
from pathlib import Path

import msgspec

from fedquorum.chain.blocks import Block, round_of, settle_height
from fedquorum.chain.store import Store
from fedquorum.errors import InputError
from fedquorum.files import write_durably
from fedquorum.protocol.genesis import Member


class Charged(msgspec.Struct, frozen=True):
    trainings: int
    last_round: int
    """It trains at most once for a round, and never for an earlier one."""
    epsilon: float


class PrivacyBudget:
    def __init__(self, path: Path, epsilon: float, member: Member) -> None:
        self._path, self._member = path, member.id
        if path.exists():
            try:
                self.charged = msgspec.json.decode(path.read_bytes(), type=Charged)
            except msgspec.DecodeError as error:
                raise InputError(
                    f"{path} is damaged, so the spent budget is unknown: {error}"
                ) from None
            if self.charged.epsilon != epsilon:
                raise InputError(
                    f"privacy.epsilon is {epsilon:g}, "
                    f"but {member.name} began with {self.charged.epsilon:g}"
                )
        else:
            # The record is lost with an earlier key, which may have trained in each of its rounds.
            rounds = member.changed - member.first_round if member.former_keys else 0
            self.charged = Charged(rounds, member.first_round + rounds - 1, epsilon)

    def catch_up(self, store: Store, invited: Container[int]) -> None:
        """If the file is lost, any invitation may have led to an update that was never sealed."""
        is_lost, rounds = not self._path.exists(), []
        for certified in store.blocks(max(1, settle_height(self.charged.last_round))):
            if (block := certified.block).settlement:
                invited = block.settlement.following.invited
            elif (is_lost and self._member in invited) or self._is_uncharged(block):
                rounds.append(round_of(block.height))
        if rounds:
            self.charge(rounds[-1], trainings=len(rounds))

    def note(self, block: Block) -> None:
        if not block.settlement and self._is_uncharged(block):
            self.charge(round_of(block.height))

    def _is_uncharged(self, seal: Block) -> bool:
        """A sealed update was charged, unless the file is from an older copy of the keys."""
        is_own = any(each.sender == self._member for each in seal.messages)
        return is_own and round_of(seal.height) > self.charged.last_round

    def charge(self, round_number: int, trainings: int = 1) -> None:
        """Before anything that a training gave is stored or sent."""
        charged = Charged(self.charged.trainings + trainings, round_number, self.charged.epsilon)
        self._path.parent.mkdir(exist_ok=True)
        write_durably(self._path, msgspec.json.encode(charged))
        self.charged = charged
