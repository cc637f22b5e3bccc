"""Benchmarks of one query each."""

import re
from itertools import product

import chart
import lakes
from engines import (
    OURS,
    POLARS,
    ROOT,
    STOCK,
    STOCK_CACHED,
    TUNED_DUCKDB,
    Store,
    run_in_one_process,
    s3,
    two_workers,
)
from lakes import Q6, Q6_TABLES
from report import Report, allowance, same_answer

WIDE_JOIN = "SELECT sum(v) FROM t JOIN keys ON p = k"


def q6(report: Report) -> None:
    """Scale 10 with 10 files a partition, against every peer. Draws the chart."""
    lake = lakes.tpcds(10, 10, Q6_TABLES)
    engines = [OURS, STOCK_CACHED, POLARS, *TUNED_DUCKDB["disk"]]
    ours, *_, duckdb = report.measure("q6", engines, Store(str(lake)), Q6)
    january = Store(str(lakes.only_january(lake)))
    [floor] = report.measure("q6, 31 days", [STOCK], january, Q6)
    report.at_least("cold, DuckDB / dpp", duckdb.cold.seconds / ours.cold.seconds, 2.5)
    report.at_most("cold, dpp / stock on 31 days", ours.cold.seconds / floor.cold.seconds, 1.25)
    report.at_most("memory, dpp / DuckDB", ours.cold.peak_mib / duckdb.cold.peak_mib, 1)

    engines = [OURS, STOCK_CACHED, *TUNED_DUCKDB["S3"]]
    with s3(lake) as store:
        timings = report.measure("q6", engines, store, Q6, warm_runs=0)
    ours, _, *duckdbs = timings
    best = min(duckdb.cold.seconds for duckdb in duckdbs)
    report.at_least("S3 cold, DuckDB / dpp", best / ours.cold.seconds, 6)
    report.at_most("S3 cold, requests", ours.cold.count("requests"), 400)
    cold = {engine.name: timing.cold for engine, timing in zip(engines, timings, strict=True)}
    seconds = {name: series.seconds for name, series in cold.items()}
    requests = {name: series.count("requests") for name, series in cold.items()}
    chart.draw(seconds, requests, ROOT / "docs/q6.svg")


def q6_small(report: Report) -> None:
    """Scale 1 on S3, and again with one request in ten throttled."""
    lake = lakes.tpcds(1, tables=Q6_TABLES)
    with s3(lake) as store:
        stock, ours = report.measure("q6, scale 1", [STOCK, OURS], store, Q6)
    report.at_most("partitions", ours.cold.count("partitions_read"), 34)
    report.at_most("requests", ours.cold.count("requests"), 100)
    with s3(lake, fault_rate=0.1) as store:
        [throttled] = report.measure("q6, 10% faults", [OURS], store, Q6)
    print(f"  {throttled.cold.count('injected_faults')} faults were injected")
    report.check(
        "q6 with faults", same_answer(throttled.cold.runs[0].rows, stock.cold.runs[0].rows)
    )


def unpruned(report: Report) -> None:
    """Queries that pruning cannot help. The listing cache is on, as it is in stock."""
    queries = {
        "count(*)": "SELECT count(*) FROM store_sales",
        "LIMIT 10": "SELECT count(ss_item_sk) FROM (SELECT * FROM store_sales LIMIT 10)",
        "max(key)": "SELECT max(ss_sold_date_sk) FROM store_sales",
        "full scan": "SELECT sum(ss_net_paid), sum(ss_quantity) FROM store_sales",
        "useless join": """SELECT d_year, sum(ss_quantity) FROM store_sales
            JOIN date_dim ON ss_sold_date_sk = d_date_sk GROUP BY d_year""",
        "latest day": """SELECT sum(ss_quantity) FROM store_sales
            WHERE ss_sold_date_sk = (SELECT max(ss_sold_date_sk) FROM store_sales)""",
    }
    lake = lakes.tpcds(1, tables=Q6_TABLES)
    engines = [STOCK, OURS.plus("-cSET dpp.listing_cache_ttl = 3600")]
    with s3(lake) as remote:
        for store in (Store(str(lake)), remote):
            for label, sql in queries.items():
                stock, ours = report.measure(label, engines, store, sql)
                what = f"{label}, {store.name}"
                report.at_most(f"{what}, cold", ours.cold.seconds, allowance(stock.cold.seconds))
                report.at_most(f"{what}, warm", ours.warm.seconds, allowance(stock.warm.seconds))


def hourly(report: Report) -> None:
    """One day of a y/m/d/h table, chosen by a join."""
    sql = "SELECT sum(v) FROM events JOIN calendar USING (y, m, d) WHERE marked"
    requests = []
    for years in (1, 10):
        with s3(lakes.hourly(years)) as store:
            [ours] = report.measure(f"{8064 * years} hours", [OURS], store, sql, warm_runs=0)
        report.check("one day of hours", ours.cold.runs[0].rows == [["24"]])
        requests.append(ours.cold.count("requests"))
        report.at_most("requests for one day", requests[-1], 100)
    report.at_most("requests, large / small", max(requests) / min(requests), 1.1)


def wide(report: Report) -> None:
    """Many directories on one level against as many keys."""
    cold = []
    for size in (10_000, 100_000):
        store = Store(str(lakes.wide(size)))
        [ours] = report.measure(f"{size} keys", [OURS], store, WIDE_JOIN)
        report.check("wide level", ours.cold.runs[0].rows == [["10"]])
        cold.append(ours.cold)
    [analyzed] = run_in_one_process(OURS, store, [f"EXPLAIN ANALYZE {WIDE_JOIN}"])
    milliseconds = {"ns": 1e-6, "µs": 1e-3, "ms": 1, "s": 1e3}
    times = re.findall(r"key_test_time=([\d.]+)(\w+)", analyzed.rows[0][1])
    report.at_most("key test, ms", max(float(n) * milliseconds[unit] for n, unit in times), 100)
    report.at_most("time, 100,000 / 10,000", cold[1].seconds / cold[0].seconds, 12)
    report.at_most("memory, 100,000 / 10,000", cold[1].peak_mib / cold[0].peak_mib, 12)


def million(report: Report) -> None:
    """A million partitions, against 100,000. Needs 8 GB of disk."""
    engine = OURS.plus("-cSET dpp.max_event_size = '8M'")
    seconds: dict[str, list[float]] = {"join": [], "count": []}
    for size in (100_000, 1_000_000):
        store = Store(str(lakes.wide(size)))
        # A run this long is not repeated, so it must not be the one that fills the page cache.
        lakes.read_every_file(lakes.wide(size))
        for kind, sql, answer in (
            ("join", WIDE_JOIN, 10),
            ("count", "SELECT count(*) FROM t", size),
        ):
            [ours] = report.measure(f"{size}, {kind}", [engine], store, sql, warm_runs=0)
            report.check(f"{size}, {kind}", ours.cold.runs[0].rows == [[str(answer)]])
            seconds[kind].append(ours.cold.seconds)
    for kind, (few, many) in seconds.items():
        report.at_most(f"{kind}, 1,000,000 / 100,000", many / few, 12)


def cluster(report: Report) -> None:
    """q6 on two workers with and without pruning, and the coordinator's cost."""
    with s3(lakes.tpcds(1, tables=Q6_TABLES)) as store:
        engines = [STOCK, OURS.plus("-cSET dpp.enabled = false", name="dpp, disabled"), OURS]
        timings = []
        for engine in engines:
            with two_workers(store) as workers:
                timings += report.measure("q6, 2 workers", [engine.plus(workers)], store, Q6, 0)
    *others, ours = (timing.cold for timing in timings)
    report.at_most("partitions", ours.count("partitions_read"), 34)
    for engine, other in zip(engines, others, strict=False):
        report.check(engine.name, same_answer(other.runs[0].rows, ours.runs[0].rows))
        saved = other.count("requests") / ours.count("requests")
        report.at_least(f"requests, {engine.name} / dpp", saved, 10)
        report.at_least(f"time, {engine.name} / dpp", other.seconds / ours.seconds, 1.98)

    unmetered = OURS.plus("-cSET distributed.collect_metrics = false", name="dpp, no metrics")
    for size, engine in product((10_000, 100_000), (STOCK, OURS, unmetered)):
        store = Store(str(lakes.wide(size)))
        with two_workers(store) as workers:
            sql = "SELECT sum(v) FROM t"
            [scan] = report.measure(f"{size} files", [engine.plus(workers)], store, sql, 0)
        report.check("a scan of every file", scan.cold.runs[0].rows == [[str(size)]])
        print(f"  the coordinator used {scan.cold.runs[0].cpu_seconds:.2f} s of CPU")
