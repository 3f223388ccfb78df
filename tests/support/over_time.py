"""Plain SQL for `steps` and `entry`, and `run` without noise to hold against it.

The table `events` has `user` and `time`, in seconds. Conditions and fields are SQL over its other columns.
"""

import duckdb
import pytest

from stream_dp import Release
from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.run.job import Checks, Job
from stream_dp.ingest.sources.inputs import table_pieces
from tests.support.specs import NoNoise


def database_of(table, origin, window):
    """It numbers the rows, and gives each the number `w` of its window."""
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    database.register("given", table)
    database.execute(
        f"create table events as select *, row_number() over () as id, (time - {origin}) // {window} as w from given"
    )
    return database


def entered(where="true", entry=None, field="null", forget_after=10**9, ages=3):
    """The rows that count, with `age`, `status` and `remembered`. A life ends with a silence of `forget_after`."""
    entry = entry or where
    return f"""
        with gaps as (select *, time - lag(time) over (partition by user order by time) as gap
                      from events where ({where}) or ({entry})),
        lives as (select *, count(*) filter (gap >= {forget_after}) over (partition by user order by time) as life
                  from gaps),
        entries as (select distinct on (user, life) user, life, w as entered, {field} as remembered
                    from lives where {entry} order by user, life, time, {field}::varchar nulls last),
        counted as (from lives join entries using (user, life) where ({where}) and w >= entered)
        select *, if(w - entered < {ages}, (w - entered)::varchar, '{ages}+') as age,
               case when w = entered then 'new'
                    when w = entered + 1 then 'returning'
                    when (user, life, w - 1) in (select (user, life, w) from counted) then 'returning'
                    else 'resurrected' end as status
        from counted"""


def chains(steps, within=10**9, field="null", rows="from events"):
    """For three steps: the first row of each user's best chain in each window, with how many steps it `reached`."""
    one, two, three = (f"(from source where {step})" for step in steps)
    return f"""
        with source as ({rows})
        select distinct on (a.user, a.w) a.*, 1 + (b.id is not null)::int + (c.id is not null)::int as reached
        from {one} a
        left join {two} b on (b.user, b.w) = (a.user, a.w) and b.id <> a.id
                          and b.time between a.time and a.time + {within}
        left join {three} c on (c.user, c.w) = (a.user, a.w) and c.id not in (a.id, b.id)
                            and c.time between b.time and a.time + {within}
        order by a.user, a.w, reached desc, a.time, {"null" if field == "null" else f"a.{field}"}::varchar nulls last"""


REACHED = "[count(*), count(*) filter (reached > 1), count(*) filter (reached > 2)]"


def expected(database, rows, keys, number):
    """{(window, *key): number}. Rows that lack a key are left out."""
    present = " and ".join([f"({key}) is not null" for key in keys] or ["true"])
    found = database.sql(f"select {', '.join(['w', *keys, number])} from ({rows}) where {present} group by all")
    return {row[:-1]: row[-1] for row in found.fetchall() if row[-1]}


def released(releases, stat, level=0):
    """The same from one metric's releases, which begin with window 0."""
    found = {}
    for window, release in enumerate(releases):
        own = release.levels[level]
        for key, value in zip(own.key_rows, own.stats[stat]["value"], strict=True):
            if abs(value[0] if isinstance(value, list) else value) > 0.01:
                found[window, *key] = pytest.approx(value, abs=0.02)
    return found


def run_exactly(spec, ledger, table, start, end, shards=2):
    """`start` and `end` are in seconds."""
    job = Job(spec, ledger, start * 10**9, end * 10**9, NoNoise(), amend=True)
    documents = job.run(table_pieces(table, job.wanted), Cluster(NO_RAY, shards), Checks(allow_empty=True))
    return list(map(Release.from_json, documents))


def by_metric(releases):
    return {name: [each for each in releases if each.metric == name] for name in {each.metric for each in releases}}
