"""How metrics divide a budget, so that none can starve another."""

from __future__ import annotations

from collections.abc import Mapping

from stream_dp.privacy.accounting.cost import as_written, whole_units


def reserve(shares: Mapping[str, float | None], available: int, spent: Mapping[str, int]) -> dict[str, int]:
    """The units that each metric may spend in a period, counting what it has spent there already.

    A stated share is a fraction of the whole budget. Metrics without one split the unspent rest equally.
    If earlier spending leaves too little for the stated shares, they shrink in proportion.
    """
    used = {name: spent.get(name, 0) for name in shares}
    unspent = max(available - sum(used.values()), 0)
    wanted = {
        name: max(whole_units(as_written(share)) - used[name], 0) for name, share in shares.items() if share is not None
    }
    asked = sum(wanted.values())
    if asked > unspent:
        wanted = {name: units * unspent // asked for name, units in wanted.items()}
    equal = max(unspent - asked, 0) // max(len(shares) - len(wanted), 1)
    return {name: used[name] + wanted.get(name, equal) for name in shares}
