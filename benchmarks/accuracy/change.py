"""Whether automatic bounds follow change, with one setting for all streams.

python -m benchmarks.accuracy.change [--streams 400] [--seed 0] [--periods 10000] [wrong] [renewal] [explosions]

A figure is confidently wrong if the truth is outside its interval by more than a fifth of itself. Noise alone does that
to a figure that is near zero, up to once in 20. So figures are also counted from four times their noise on, as clear.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from benchmarks.accuracy.changing_streams import DAYS, RANGE, Stream, sample
from benchmarks.accuracy.simulated import Events, Simulated

STATS = ("count", "sum", "mean")
_CLEAR = 4


@dataclass(frozen=True)
class Scored:
    """Arrays have a row a day, and then a column for each of `STATS` and for each key."""

    stream: Stream
    is_covered: bool
    is_wrong: np.ndarray
    is_close: np.ndarray
    is_clear: np.ndarray
    has_events: np.ndarray
    has_caveat: np.ndarray
    kept: np.ndarray
    noise: np.ndarray


def score(stream: Stream) -> Scored:
    metric = Simulated(stream.keys, share=stream.share, seed=stream.seed, stats=STATS, value="value", range=RANGE)
    truths, changed, columns, caveats, kept, noise = [], [], [], [], [], []

    def days():
        for events, users in stream.days():
            count, total = (np.bincount(events.key, weights, stream.keys) for weights in (None, events.value))
            truths.append([count, total, total / np.maximum(count, 1)])
            changed.append(users)
            yield events

    for release in metric.releases(days()):
        columns.append([[release.stats[stat][name] for stat in STATS] for name in ("value", "low", "high")])
        caveats.append(bool(release.caveats))
        kept.append(metric.kept)
        noise.append(
            [each["stddev"] for each in (release.stats["count"], release.stats["sum"], *release.parts.values())]
        )
    truth, stddevs, (value, low, high) = np.array(truths), np.array(noise), np.array(columns, float).swapaxes(0, 1)
    outside = np.fmax(np.fmax(low - truth, truth - high), 0)
    counts = truth[:, :1]
    # A mean's noise is about that of the centred sum over the count.
    own_noise = np.concatenate([stddevs[:, :2, None] + 0 * counts, stddevs[:, 2:, None] / np.maximum(counts, 1)], 1)
    is_clear = np.abs(truth) >= _CLEAR * own_noise
    some = [users for users in changed if users]
    return Scored(
        stream,
        is_covered=not some or np.median(some) >= 4 * metric.check_stddev,
        is_wrong=outside > np.abs(truth) / 5,
        is_close=np.abs(value - truth) <= np.maximum(0.15 * np.abs(truth), 3 * own_noise),
        is_clear=is_clear & is_clear[:, :1],
        has_events=np.broadcast_to(counts > 0, truth.shape),
        has_caveat=np.array(caveats),
        kept=np.array(kept),
        noise=stddevs,
    )


def _part(pairs: list[tuple[np.ndarray, np.ndarray]]) -> str:
    total = sum(int(among.sum()) for _, among in pairs)
    return f"{sum(int((found & among).sum()) for found, among in pairs) / total:.2%} of {total:,}" if total else ""


def _row(name: str, scored: list[Scored]) -> None:
    def third(each: Scored) -> tuple[np.ndarray, np.ndarray]:
        days = slice(each.stream.day + 2, each.stream.day + 3 if each.stream.shape != "drift" else DAYS)
        return each.is_close[days, ::2], each.is_clear[days, ::2]

    cells = [
        _part([(each.is_wrong, each.is_clear) for each in scored]),
        _part([(each.is_wrong, each.has_events) for each in scored]),
        _part([third(each) for each in scored if each.stream.what]),
        _part([(each.has_caveat, np.ones(DAYS, bool)) for each in scored]),
    ]
    print("|", " | ".join([name, str(len(scored)), *cells]), "|", flush=True)


def streams_of(number: int, seed: int) -> list[Stream]:
    usual = sample(number, seed, (300, 1000, 5000, 20_000, "flights", "groceries"))
    return usual + sample(number // 100, seed, (1_000_000,))


def wrong(number: int, seed: int) -> None:
    groups = defaultdict(list)
    for each in map(score, streams_of(number, seed)):
        stream, real = each.stream, isinstance(each.stream.users, str)
        if each.is_covered:
            groups["all that the check covers"].append(each)
            groups[f"  {stream.users if real else f'{stream.users:,} users'}"].append(each)
            groups[f"  {stream.shape} in {stream.what}" if stream.what else "  no change"].append(each)
        else:
            groups["changes in fewer users"].append(each)
        if not stream.what and stream.users != 300:
            groups["steady, 1,000 users or more, or real"].append(each)
    print("| streams | | confidently wrong, clear figures | all figures | close by the third window | with a caveat |")
    print("|---" * 6 + "|")
    for name in sorted(groups, key=lambda name: (name.startswith(" "), name)):
        _row(name.strip(), groups[name])


def renewal(number: int, seed: int) -> None:
    print("\n| users | one day in | share | kept on a renewed period's first day | on its last |\n" + "|---" * 5 + "|")
    for users, gap in ((320, 100), (1000, 1), (5000, 20), ("flights", 1), ("groceries", 1)):
        for share in (1, 1 / 12):
            runs = [Stream(users, 3, share, gap, seed=seed + run) for run in range(max(number // 40, 1))]
            first, last = np.mean([score(stream).kept[[28, -1]] for stream in runs], axis=0)
            print(f"| {users} | {gap} | {share:.2g} | {first:.2f} | {last:.2f} |", flush=True)


def explosions(periods: int, seed: int) -> None:
    """320 buyers a day who do not return, and 1,000 users who come daily, each on a twelfth of the budget.

    Each has half of the periods, in streams of a hundred.
    """
    for name, users, fresh in (("buyers", 320, 1), ("regulars", 1000, 0)):
        random, noise = np.random.default_rng(seed), []

        def days(random=random, users=users, fresh=fresh):
            for day in range(28 * 100):
                yield Events(np.arange(users) + fresh * day * users, np.zeros(users), random.lognormal(3.3, 0.8, users))

        for run in range(periods // 200):
            metric = Simulated(1, share=1 / 12, seed=seed + run, stats=STATS[:2], value="value", range=[0, 1e7])
            noise.append([[each.stats[stat]["stddev"] for stat in STATS[:2]] for each in metric.releases(days())])
        ratios = np.array(noise) / np.median(noise, axis=(0, 1))
        for which, some in (("first", ratios[:, :28]), ("renewed", ratios[:, 28:])):
            count, total = some.max(axis=(0, 1))
            print(f"{name}, {some.size // 56:,} {which} periods: the largest noise is {count:.1f} times the median for "
                  f"counts, and {total:.1f} for sums", flush=True)  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=["wrong", "renewal", "explosions"])
    parser.add_argument("--streams", type=int, default=400)
    parser.add_argument("--periods", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for section, size in ((wrong, options.streams), (renewal, options.streams), (explosions, options.periods)):
        if section.__name__ in options.sections:
            section(size, options.seed)


if __name__ == "__main__":
    main()
