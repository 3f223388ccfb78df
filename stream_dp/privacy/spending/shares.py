"""How metrics divide a budget, so that none can starve another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from stream_dp.errors import SpecError
from stream_dp.privacy.accounting.cost import UNITS, as_written, whole_units
from stream_dp.spec.model import Spec


def reserve(
    shares: Mapping[str, float | None], available: int, spent: Mapping[str, int], kept: int = 0
) -> dict[str, int]:
    """The units that each metric may spend in a period, counting what it has spent there already.

    A stated share is a fraction of the whole budget. Metrics without one split the unspent rest equally, but for
    what is `kept` back. If earlier spending leaves too little for the stated shares, they shrink in proportion.
    """
    used = {name: spent.get(name, 0) for name in shares}
    unspent = max(available - sum(used.values()), 0)
    wanted = {
        name: max(whole_units(as_written(share)) - used[name], 0) for name, share in shares.items() if share is not None
    }
    asked = sum(wanted.values())
    if asked > unspent:
        wanted = {name: units * unspent // asked for name, units in wanted.items()}
    equal = max(unspent - asked - kept, 0) // max(len(shares) - len(wanted), 1)
    return {name: used[name] + wanted.get(name, equal) for name in shares}


def account_name(stream: str, metric: str) -> str:
    """A metric's name within a budget, which several streams may share."""
    return f"{stream}/{metric}"


def stated_shares(specs: Sequence[Spec]) -> dict[str, float | None]:
    return {account_name(s.stream.name, name): m.share for s in specs for name, m in s.metrics.items()}


def kept_back(specs: Sequence[Spec]) -> int:
    """The units that no metric gets unless it states a share. Of specs that share a budget, the largest counts."""
    return max(whole_units(as_written(spec.budget.reserve)) for spec in specs)


def reserve_shares(specs: Sequence[Spec], available: int = UNITS) -> dict[str, int]:
    """Divide a fresh period of one budget among the metrics of these specs."""
    shares = stated_shares(specs)
    stated = sum(as_written(share) for share in shares.values() if share is not None)
    others = "" if available == UNITS else f", and other streams hold {1 - available / UNITS:.6g} of it"
    if kept_back(specs):
        others += f", and budget.reserve keeps back {kept_back(specs) / UNITS:g}"
    remedy = "lower a share" + (" here, or in their specs and register those first" if available < UNITS else "")
    reserved = reserve(shares, available, {}, kept_back(specs))
    for spec in specs:
        for name, metric in spec.metrics.items():
            too_much = metric.share is not None and stated * UNITS > available + len(shares)
            if too_much or (metric.share is None and reserved[account_name(spec.stream.name, name)] == 0):
                fault = "more than there is" if too_much else "which leaves nothing for this metric"
                raise SpecError(
                    f"{spec.source}: metrics.{name}.share: the stated shares add up to {float(stated):g} of "
                    f"budget {spec.budget.name}{others}, {fault}; {remedy}"
                )
    return reserved
