"""All the shards of a stream, as the release function sees them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, TypeVar

from stream_dp.engine.cluster.actors import Actor, result
from stream_dp.engine.cluster.shard import Shard
from stream_dp.errors import ShardsRecoveringError
from stream_dp.privacy.bounding.totals import HeldBack, ShardTotals, Totals

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S", bound=Shard)


class Shards:
    # Whether they can read and write the ledger and its storage. If not, their records pass through this process.
    reach_ledger = True

    def __init__(self, actors: Sequence[Actor[Any]]) -> None:
        self.actors = list(actors)

    def ask(self, method: Callable[Concatenate[S, P], R], *args: P.args, **kwargs: P.kwargs) -> list[R]:
        """Call a method on every shard at once, and return their answers."""
        calls = [actor.call(method, *args, **kwargs) for actor in self.actors]
        return [self._answer(index, call) for index, call in enumerate(calls)]

    def _answer(self, index: int, call: Future[R]) -> R:
        return result(self.actors[index], call)

    def totals(self, metric: str, window: int) -> Sequence[ShardTotals]:
        """Each shard's totals of a window that stands alone."""
        return [totals for [totals] in self.ask(Shard.totals, [(metric, window)])]


def in_full(shards: Shards, metric: str, answers: Iterable[ShardTotals]) -> Iterator[Totals]:
    """The shards' totals of a window, with each part that they held back fetched in its turn."""
    for answer in answers:
        if not isinstance(answer, HeldBack):
            yield answer
            continue
        for name in answer.names:
            if not (found := [part for part in shards.ask(Shard.hand_over, metric, name) if part is not None]):
                raise ShardsRecoveringError("a shard was replaced before it had handed over its totals")
            yield found.pop()
