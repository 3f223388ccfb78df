"""Releases a run's windows in order, several to a commit. Each is shown only once it is in the ledger."""

from __future__ import annotations

import itertools
import logging
from collections import deque
from collections.abc import Iterator, Mapping

from stream_dp.engine.release import GROUP_WINDOWS, Releaser
from stream_dp.engine.run.file_shards import FileShards
from stream_dp.errors import MetricFaultError
from stream_dp.privacy.schedule import in_release_order
from stream_dp.store.ledger.registration import Registration

log = logging.getLogger(__name__)


def release_all(
    releaser: Releaser, registration: Registration, windows: Mapping[str, range], shards: FileShards
) -> Iterator[bytes]:
    """After a fault in one metric the others go on. Its windows stay unreleased, and the fault is raised at the end."""

    def labelled(metric: str, window: int) -> tuple[str, int]:
        return registration.revision_at(metric, window).label, window

    waiting, stored, withheld, faults = deque(in_release_order(registration.spec, windows)), 0, 0, []
    shards.expect(itertools.starmap(labelled, waiting))
    at_once = GROUP_WINDOWS
    while waiting:
        try:
            outcomes = releaser.release(list(itertools.islice(waiting, at_once)), shards)
        except MetricFaultError as fault:
            # Where a group ends depends on exact data. So windows go one by one until the fault comes again, and
            # all before it in the public order are released.
            if at_once == 1:
                faults.append(fault)
                log.warning("%s. Its remaining windows are left unreleased and uncharged", fault)
                waiting = deque(each for each in waiting if each[0] != fault.metric)
            at_once = GROUP_WINDOWS if at_once == 1 else 1
            shards.expect(itertools.starmap(labelled, waiting), ahead=at_once > 1)
            continue
        shards.forget([labelled(*waiting.popleft()) for _ in outcomes])
        for outcome in outcomes:
            stored, withheld = stored + (not outcome.fresh), withheld + outcome.withheld
            yield outcome.document
    releaser.cut_off.warn()
    if stored:
        log.info(
            "%s of %s windows were already published: they come back as stored, whatever this input "
            "holds, and nothing was charged for them",
            f"{stored:,}",
            f"{sum(map(len, windows.values())):,}",
        )
    if withheld:
        log.warning("%s windows are withheld; each release gives the reason", f"{withheld:,}")
    if faults:
        raise faults[0]
