"""State that a metric carries from window to window, and what a way of spending is given to work on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from stream_dp.errors import StreamDPError
from stream_dp.privacy.noise.noisy import Calibration, Record

if TYPE_CHECKING:
    from stream_dp.privacy.bounding.totals import ShardTotals
    from stream_dp.privacy.bounding.window_state import Bounder
    from stream_dp.privacy.noise.noiser import CarriedNoise

R = TypeVar("R")


class Owner(Enum):
    # Each shard holds and stores the part that is about its users. Records have `rows`, whose first column is the user.
    SHARDS = auto()
    COORDINATOR = auto()
    # The coordinator's too, but so small that the journal's head holds all of it. A journal has room for one.
    HEAD = auto()


class Lifetime(Enum):
    PERIOD = auto()
    METRIC = auto()


@dataclass(frozen=True)
class Carried:
    """Declares one state. Journals store it under `name`."""

    name: str
    owner: Owner
    lifetime: Lifetime = Lifetime.PERIOD


DEBITS = Carried("debits", Owner.SHARDS)
NOISE = Carried("totals", Owner.COORDINATOR)
COUNTERS = Carried("steering", Owner.HEAD)
KNOWLEDGE = Carried("knowledge", Owner.HEAD, Lifetime.METRIC)


class State(Protocol):
    def apply(self, record: Record) -> None:
        """Take in a snapshot, or the changes that followed what was taken in so far."""

    def take_records(self, snapshot: bool) -> Iterable[Record]:
        """The changes since this was last called, or else the whole state."""

    @property
    def snapshot_bytes(self) -> int: ...


# A way of spending knows which class it made for each of its states.
States = Mapping[Carried, Any]
# Bounds one group's users of a window, and returns their totals.
Close = Callable[["Bounder"], "ShardTotals"]


class StateLostError(StreamDPError):
    """Part of the carried state is gone, so what users have left is unknown."""


class StateFileError(StateLostError):
    """A file of the carried state is missing or altered. The operator may be able to bring it back."""


@dataclass(frozen=True)
class Past:
    """What the ledger says of the period's stored state.

    It has taken in so many `windows`. `is_current` says whether the period's latest release is the last of them.
    Users have been measured as they are now since the window `profiled_from`.
    """

    windows: int
    is_current: bool
    profiled_from: int


class WindowUsers(Protocol):
    """The users of one window, in all shards."""

    def totals(self) -> Sequence[ShardTotals]:
        """Each shard's totals, with users bounded by this window alone."""

    def visit(self, action: Callable[[States, Close], R]) -> Sequence[R]:
        """Run the action on the states of each group of users: a shard's, or fewer. It must be picklable.

        Totals from an earlier visit can no longer be released, since a shard may have dropped what it held back.
        """


@dataclass(frozen=True, repr=False)
class Collected:
    """Each shard's exact totals, and what their noise needs."""

    totals: Sequence[ShardTotals]
    noise: CarriedNoise | None = None
    calibration: Calibration | None = None
