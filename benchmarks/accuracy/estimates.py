"""How good estimates are: on real streams, on made-up series with a known truth, and in time for 10,000 keys.

python -m benchmarks.accuracy.estimates [real] [small] [synthetic] [speed] [--runs 5]
"""

from __future__ import annotations

import argparse
import logging
import time

import msgspec
import numpy as np

import stream_dp
from benchmarks.accuracy.real_streams import Question, flights, groceries
from stream_dp.analysis.estimates.estimator import Estimator
from tests.support.series import count_releases, coverage, noisy, rmse, table


def truncated(question: Question) -> list[stream_dp.Release]:
    """Each user keeps a few keys at random, and a few events of each: the limits whose releases err least.

    The noise is what the product would add for those limits. The releases are simulated.
    """
    events, keys = question.events, len(question.keys)
    window = (events["time"].to_numpy() - np.datetime64(question.start)) // np.timedelta64(question.days, "D")
    user = np.unique(events["user"].to_numpy(), return_inverse=True)[1]
    key = np.searchsorted(question.keys, events["key"].cast("string").to_numpy())
    inside = window < question.windows
    cells, sizes = np.unique(((user * question.windows + window) * keys + key)[inside], return_counts=True)
    order = np.lexsort((np.random.default_rng(0).random(len(cells)), cells // keys))
    cells, sizes = cells[order], sizes[order]
    rank = np.arange(len(cells)) - np.searchsorted(cells // keys, cells // keys)
    unit, best = stream_dp.plan(question.spec(max_keys=1, max_events=1)).metrics["m"].stddev["count"], []
    for most_keys in (1, 2, 3, 4, 6, 8, 12):
        for most_events in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64):
            kept = np.minimum(sizes, most_events) * (rank < most_keys)
            counts = np.bincount(cells % (question.windows * keys), kept, question.truth.size).reshape(-1, keys)
            stddev = unit * most_events * most_keys**0.5
            best.append((rmse(counts, question.truth) ** 2 + stddev**2, stddev, counts))
    _, stddev, counts = min(best, key=lambda each: each[0])
    step = np.timedelta64(question.days, "D").item()
    return count_releases(noisy(counts, stddev), stddev, step=step)


def real(runs: int) -> None:
    print("| counts | as released | estimated | intervals hold | running mean | truncation, estimated |")
    for name, events, start, days, windows in [
        ("flights, weekly", flights(), "2013-01-01", 7, 53),
        ("flights, daily", flights(), "2013-01-01", 1, 366),
        ("groceries, weekly", groceries(), "2017-01-01", 7, 52),
        ("groceries, daily", groceries(), "2017-01-01", 1, 365),
    ]:
        question, figures = Question(events, start, days, windows), []
        # Weekly runs are quick, and vary more.
        for _ in range(runs * (5 if days > 1 else 1)):
            releases = question.run(bounds="auto")
            estimates, values = stream_dp.estimate(releases), table(releases)
            running = values.cumsum(axis=0) / np.arange(1, windows + 1)[:, None]
            errors = [question.error(each) for each in (values, table(estimates), running)]
            figures.append([*errors, coverage(estimates, question.truth)])
        raw, estimated, mean, held = np.mean(figures, axis=0)
        other = question.error(table(stream_dp.estimate(truncated(question))))
        print(f"| {name} | {raw:.1f} | {estimated:.1f} | {held:.0%} | {mean:.1f} | {other:.1f} |", flush=True)


def small_keys() -> None:
    """The flights' late arrivals and delays, on the destinations that have 20 to 200 flights a week."""
    events = flights().drop_null()
    late = events.set_column(3, "value", [(events["value"].to_numpy() > 15).astype(float)])
    for name, data, stat, bounds in [("late rate", late, "mean", [0, 1]), ("p95 delay", events, "p95", [-60, 240])]:
        question = Question(data, "2013-01-01", 7, 52, "mean")
        releases = question.run(bounds="auto", range=bounds, stats=[stat], **({"buckets": 15} if stat == "p95" else {}))
        small = np.flatnonzero((question.counts.min(axis=0) >= 20) & (question.counts.mean(axis=0) <= 200))
        truth = question.truth[:, small]
        if stat == "p95":
            frame = data.to_pandas().assign(week=lambda rows: (rows["time"].dt.day_of_year - 1) // 7)
            weekly = frame[frame["time"].dt.year == 2013].groupby(["week", "key"])["value"].quantile(0.95).unstack()
            truth = weekly[[question.keys[key] for key in small]].to_numpy()[:52].clip(*bounds)
        estimates = stream_dp.estimate(releases)
        raw, found = (rmse(table(each, stat)[:, small], truth) for each in (releases, estimates))
        low, high = (table(estimates, stat, end)[:, small] for end in ("low", "high"))
        held = np.mean((low <= truth) & (truth <= high))
        print(f"{name}, {len(small)} keys: {raw:.3g} as released, {found:.3g} estimated, intervals hold {held:.0%}")


def synthetic() -> None:
    """Errors are in standard deviations of the noise."""
    random = np.random.default_rng(1)
    flat = np.ones((200, 1)) * random.uniform(20, 70, 300)
    for noise in ("gaussian", "laplace"):

        def estimated(truth: np.ndarray, noise: str = noise) -> list[stream_dp.Release]:
            return stream_dp.estimate(count_releases(noisy(truth, 1, noise), noise=noise))

        steady = estimated(flat)
        flagged = np.abs(table(steady, name="change")).mean()
        print(f"{noise}: steady {rmse(table(steady), flat):.2f}, with {1000 * flagged:.2f} flags in 1,000")
        moves = [size * random.normal(size=(60, 100)) for size in (1, 3, 10, 1000)]
        wild = [each - each.min() + 20 for each in (*moves, *(each.cumsum(axis=0) for each in moves))]
        print(f"  unpredictable, at worst {max(rmse(table(estimated(each)), each) for each in wild):.2f}")
        weekly = flat[:140] + np.tile(5 * random.normal(size=(7, 300)), (20, 1)) + 20
        print(f"  a weekly pattern of 5, from the fifth week {rmse(table(estimated(weekly))[28:], weekly[28:]):.2f}")
        for size in (10, 6):
            stepped = np.tile(flat[:42], 10)
            stepped[40:, :1000] += size
            found = estimated(stepped)
            errors = (table(found) - stepped)[40, :1000]
            caught = (table(found, name="change")[40:, :1000] == 1).any(axis=0).mean()
            print(f"  a step of {size}: error {rmse(errors, 0):.2f} in its window, flagged within two {caught:.1%}")


def speed() -> None:
    """From a release's JSON to its estimate's. Past the first era, two histories are followed at once."""
    estimator, seconds, truth = Estimator(), [], np.random.default_rng(1).exponential(20, (1, 10_000))
    [template] = count_releases(truth)
    for window, times in enumerate(count_releases(np.zeros((600, 1)))):
        template.stats["count"]["value"] = noisy(truth[0], seed=window).round(3).tolist()
        text = msgspec.json.encode(template.to_dict() | {name: times.to_dict()[name] for name in ("start", "end")})
        began = time.process_time()
        msgspec.json.encode(estimator.add(stream_dp.Release.from_json(text)).to_dict())
        seconds.append(time.process_time() - began)
    for first in (10, 300, 550):
        print(f"10,000 keys, from window {first}: {1000 * np.median(seconds[first : first + 50]):.0f} ms of processor")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["real", "small", "synthetic", "speed"])
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    parts = {"real": lambda: real(arguments.runs), "small": small_keys, "synthetic": synthetic, "speed": speed}
    for part in arguments.parts:
        parts[part]()


if __name__ == "__main__":
    main()
