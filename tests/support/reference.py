"""The bounding of one window, in plain Python and real numbers. It shares no code with the package.

    bounded([("ann", "eu", 4.0), ("bob", "us", 7.0)], max_events=2, bounds=(0, 10))["count"]["eu"]

The caller leaves out rows with unlisted keys. A key that has no event is absent from the result.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict


def length(entries, noise):
    """L2 for Gaussian noise, L1 for Laplace."""
    return math.hypot(*entries) if noise == "gaussian" else math.fsum(map(abs, entries))


def _weight(entries, limit, noise):
    size = length(entries, noise)
    return 1.0 if size <= limit else limit / size


def bounded(events, *, max_keys=1, max_events=1, noise="gaussian", bounds=None, edges=None, max_norm=None):
    """{part: {key: total}} for events of the form (user, key) or (user, key, value).

    There is always `count` and `users`. `bounds` adds `sum`, `centred_sum`, `centred_squares`, `mean` and
    `variance`; `edges` adds `histogram`; `max_norm` adds `vector`. With any of them, an event whose value is
    None or NaN is left out.
    """
    by_user = defaultdict(list)
    for user, key, *rest in events:
        value = rest[0] if rest else None
        missing = value is None or (isinstance(value, float) and math.isnan(value))
        if not (missing and (bounds or edges or max_norm)):
            by_user[user].append((key, value))

    parts = defaultdict(dict)

    def add(part, key, amount):
        parts[part][key] = parts[part].get(key, 0.0) + amount

    key_limit = length([1] * max_keys, noise)
    for own in by_user.values():
        counts = Counter(key for key, _ in own)
        weight = _weight(counts.values(), max_events * key_limit, noise)
        presence = _weight([1] * len(counts), key_limit, noise)
        for key in counts:
            add("users", key, presence)
        for key, value in own:
            add("count", key, weight)
            if bounds:
                low, high = bounds
                clamped, middle, half = min(max(value, low), high), (low + high) / 2, (high - low) / 2
                add("sum", key, weight * clamped)
                add("centred_sum", key, weight * (clamped - middle))
                add("centred_squares", key, weight * ((clamped - middle) ** 2 - half**2 / 2))
            if edges:
                buckets = parts["histogram"].setdefault(key, [0.0] * (len(edges) - 1))
                buckets[min(max(bisect_right(edges, value) - 1, 0), len(buckets) - 1)] += weight
        if max_norm:
            for key, vector in _clipped(own, max_norm, noise).items():
                parts["vector"][key] = _plus(parts["vector"].get(key), vector)

    for key, count in parts["count"].items() if bounds else ():
        centred = parts["centred_sum"][key] / count
        parts["mean"][key] = parts["sum"][key] / count
        parts["variance"][key] = parts["centred_squares"][key] / count + (bounds[1] - bounds[0]) ** 2 / 8 - centred**2
    return parts


def _plus(total, vector):
    return list(vector) if total is None else [a + b for a, b in zip(total, vector, strict=True)]


def _clipped(own, max_norm, noise):
    sums = {}
    for key, vector in own:
        sums[key] = _plus(sums.get(key), vector)
    weight = _weight([entry for vector in sums.values() for entry in vector], max_norm, noise)
    return {key: [weight * entry for entry in vector] for key, vector in sums.items()}
