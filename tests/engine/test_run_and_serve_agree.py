"""One contract for both paths and every way of spending: the same events give the same sums."""

import numpy as np
import pytest

from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.run.job import Checks, Job
from stream_dp.ingest.from_spec import fields_of
from stream_dp.ingest.sources.inputs import table_pieces
from stream_dp.privacy.spending import WAYS
from stream_dp.release import Release
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from tests.support.services import START, served_spec
from tests.support.specs import NoNoise

FIELDS = {
    None: {},
    "allowance": {"max_windows": 2},
    "cumulative": {"cumulative": True},
    "auto": {"bounds": "auto", "max_events": 1},
}
BOUNDED = {"by": ["k"], "value": "v", "range": [0, 5], "stats": ["count", "sum"], "max_events": 2, "max_keys": 2}


@pytest.mark.parametrize("way", WAYS)
def test_run_and_serve_give_the_same_releases_over_two_periods(site, way):
    keys = {"listed": {"keys": {"k": list("abc")}}, "found": {"discover": True, "remember": 2}}
    spec = served_spec({n: BOUNDED | FIELDS[way] | k for n, k in keys.items()}, period="40s", renew=True, epsilon=1e4)
    random = np.random.default_rng(0)
    rows = [
        {"user": f"u{user}", "time": START + at, "k": "abcd"[key], "v": value}
        for user, at, key, value in (random.integers((400, 80, 4, 9), size=(6000, 4))).tolist()
    ]
    with site.serve(spec, shards=3) as served:
        served.send(rows[:2500])
        served.send(rows[2500:])
        site.seconds = 80
        from_serve = served.releases(16)

    job = Job(spec, Ledger(Server(None)), START * 10**9, (START + 80) * 10**9, NoNoise())
    documents = job.run(table_pieces(rows[::-1], fields_of(spec).wanted), Cluster(NO_RAY, 2), Checks())
    assert [Release.from_json(document).to_dict() for document in documents] == [
        release | {"trial": True} for release in from_serve
    ]
    counts = [sum(each["stats"]["count"]["value"]) for each in from_serve if each["metric"] == "found"]
    # Fixed bounds cut these users, and automatic ones need not.
    assert 1000 < (counts[3] + counts[7] if way == "cumulative" else sum(counts)) < len(rows) + (way == "auto")
