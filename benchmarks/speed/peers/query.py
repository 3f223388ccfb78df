"""One peer's count and mean by key, on a Parquet file. Each runs in an environment of its own.

Prints the seconds from opening the file to having the result. Imports are not counted.
"""

import sys
import time
from collections.abc import Callable

MAX_KEYS, MAX_EVENTS, LOW, HIGH = 4, 2, 0.0, 100.0
EPSILON, DELTA = 1.0, 1e-6

Query = Callable[[str, list[str]], int]


def duckdb() -> Query:
    """Not private."""
    import duckdb

    def query(path: str, _keys: list[str]) -> int:
        cells = "select key, count(*) n, sum(value) s from read_parquet(?) group by user, key"
        return len(
            duckdb.execute(f"select key, sum(n), sum(s) / sum(n) from ({cells}) group by key", [path]).fetchall()
        )

    return query


def opendp() -> Query:
    import opendp.prelude as dp
    import polars as pl

    dp.enable_features("contrib")

    def query(path: str, keys: list[str]) -> int:
        context = dp.Context.compositor(
            data=pl.scan_parquet(path).select("user", "key", "value"),
            privacy_unit=dp.unit_of(contributions=1, identifier="user"),
            privacy_loss=dp.loss_of(rho=0.0243),
            split_evenly_over=1,
            margins=[dp.polars.Margin(max_length=10**8)],
        )
        bounded = context.query().truncate_per_group(MAX_EVENTS, by=["key"])
        # The default, keep="sample", fails in this release.
        bounded = bounded.truncate_num_groups(MAX_KEYS, by=["key"], keep="first")
        total = pl.col("value").fill_null(LOW).fill_nan(LOW).dp.sum((LOW, HIGH))
        grouped = bounded.group_by("key").agg(dp.len(signed=True), total).with_keys(pl.LazyFrame({"key": keys}))
        return len(grouped.release().collect().with_columns(mean=pl.col("value") / pl.col("len")))

    return query


def pipeline_dp() -> Query:
    from operator import itemgetter

    import pipeline_dp as dp
    import pyarrow.parquet as pq

    def query(path: str, keys: list[str]) -> int:
        rows = list(zip(*pq.read_table(path, columns=["user", "key", "value"]).to_pydict().values(), strict=True))
        accountant = dp.NaiveBudgetAccountant(EPSILON, DELTA)
        parameters = dp.AggregateParams(
            metrics=[dp.Metrics.COUNT, dp.Metrics.MEAN],
            noise_kind=dp.NoiseKind.GAUSSIAN,
            max_partitions_contributed=MAX_KEYS,
            max_contributions_per_partition=MAX_EVENTS,
            min_value=LOW,
            max_value=HIGH,
        )
        extractors = dp.DataExtractors(itemgetter(0), itemgetter(1), itemgetter(2))
        result = dp.DPEngine(accountant, dp.LocalBackend()).aggregate(rows, parameters, extractors, keys)
        accountant.compute_budgets()
        return len(list(result))

    return query


if __name__ == "__main__":
    name, path, count = sys.argv[1:]
    run = {"duckdb": duckdb, "opendp": opendp, "pipeline_dp": pipeline_dp}[name]()
    began = time.perf_counter()
    found = run(path, [f"key-{i}" for i in range(int(count))])
    seconds = time.perf_counter() - began
    assert found > int(count) / 2, found
    print(seconds)
