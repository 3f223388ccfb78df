"""The noise of the next window, for `plan`: the last release's, times what another share would change in the choice."""

from __future__ import annotations

import numpy as np

from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.spending.auto.steering import profile
from stream_dp.privacy.spending.auto.steering.choice import NoiseChoice
from stream_dp.privacy.spending.auto.steering.funds import FOR_LOOKS, opening_part
from stream_dp.privacy.spending.auto.steering.knowledge import Knowledge
from stream_dp.privacy.spending.auto.terms import blocks_of
from stream_dp.privacy.spending.base import Published, Share
from stream_dp.spec.metric import Metric


def _knowledge_from(metric: Metric, past: Published) -> Knowledge:
    blocks, knowledge = blocks_of(metric), Knowledge.nothing(metric, 0)
    for levels, bounds in zip(past.levels, past.bounds, strict=True):
        for drawn in filter(None, (bounds.get("profile"), bounds.get("second_profile"))):
            for block, known, histogram in zip(blocks, knowledge.blocks, drawn["histograms"], strict=True):
                users = profile.believed(np.array(histogram["users"], float), drawn["stddev"], (), block.counts)
                if users.any():
                    found = tuple(profile.with_tails(users, drawn["stddev"], block.counts).tolist())
                    known.take_activity(found, drawn["windows"])
        knowledge.read_release(blocks, levels, levels[0].kept or 1, len(past.levels))
    return knowledge


def _credit_a_window(share: Share) -> float:
    return (1 - FOR_LOOKS) * max(share.reserved - share.spent, 0) / max(share.windows - share.released, 1)


def noise_ahead(metric: Metric, listed_keys: int, past: Published, share: Share) -> dict[Kind, float]:
    was, opening = past.share, opening_part(past.share.windows)
    credit, knowledge = past.bounds[-1]["credit"], _knowledge_from(metric, past)
    # The ledger may have a new share already, but the last two releases show the one that they were drawn under.
    granted = credit - past.bounds[-2]["credit"] if len(past.bounds) > 1 else 0
    if granted <= 0:
        granted = (1 - FOR_LOOKS) * (1 - opening) * was.reserved / was.windows
    # Regular users spread the opening balance over the period.
    ahead = granted * opening / (1 - opening)
    pace = _credit_a_window(share) + (ahead if share.spent else 0)
    then, now = (
        NoiseChoice(metric, blocks_of(metric), listed_keys, knowledge, each.budget.rule(), own_pace, int(own_credit))
        for each, own_pace, own_credit in (
            (was, granted + ahead, credit),
            (share, pace, credit + pace if share.spent else opening * share.reserved + pace),
        )
    )
    parts = past.levels[-1][0].parts
    ratios = zip(blocks_of(metric), now.stddevs, then.stddevs, strict=True)
    return {block.part.kind: parts[block.part.kind].stddev * new / old for block, new, old in ratios if not block.level}
