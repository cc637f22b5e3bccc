"""Whole workloads against DuckDB as its users tune it. Each query runs once on each, cold."""

from contextlib import suppress
from statistics import geometric_mean

import lakes
from all_queries import queries
from engines import OURS, TUNED_DUCKDB, QueryFailed, Run, Store, run_in_one_process, s3
from report import Report

#: Seconds that a peer may take to start Python, which it is not charged for.
PYTHON_START = 1.0


def best_duckdb(store: Store, sql: str) -> Run:
    """A further setting is given up once it can no longer win."""
    first, *others = TUNED_DUCKDB[store.name]
    [best] = run_in_one_process(first, store, [sql])
    for engine in others:
        with suppress(QueryFailed):
            [run] = run_in_one_process(engine, store, [sql], best.seconds + PYTHON_START)
            best = min(best, run, key=lambda run: run.seconds)
    return best


def compare(report: Report, store: Store, workload: dict[str, str], target: float) -> None:
    """The two engines round and sort NULL differently, so only the numbers of rows must agree."""
    speeds, memory = {}, []
    for name, sql in workload.items():
        duckdb, [ours] = best_duckdb(store, sql), run_in_one_process(OURS, store, [sql])
        report.check(f"{name}, rows against DuckDB", len(ours.rows) == len(duckdb.rows))
        speeds[name] = duckdb.seconds / ours.seconds
        memory.append(ours.peak_mib / duckdb.peak_mib)
        print(f"{name:<5}{duckdb.seconds:8.3f} s DuckDB {ours.seconds:7.3f} s dpp", flush=True)
    report.at_least("geometric mean of DuckDB / dpp", geometric_mean(speeds.values()), target)
    report.at_least("least DuckDB / dpp", min(speeds.values()), 0.67)
    losses = sorted((speed, name) for name, speed in speeds.items() if speed < 1)
    print(f"  {len(losses)} are slower:", *(f"{name} {speed:.2f}" for speed, name in losses))
    if store.name == "disk":
        report.at_most("peak memory, dpp / DuckDB", geometric_mean(memory), 1)


def on_disk(report: Report) -> None:
    """The 99 on a disk at scale 1, against DuckDB."""
    compare(report, Store(str(lakes.tpcds(1))), queries(), 2)


def on_disk_at_scale_10(report: Report) -> None:
    """The same at scale 10."""
    lakes.read_every_file(lake := lakes.tpcds(10))
    compare(report, Store(str(lake)), queries(), 1.8)


def on_s3(report: Report) -> None:
    """Every fourth of the 99 from q3, on S3 at scale 1, against DuckDB."""
    with s3(lakes.tpcds(1)) as store:
        compare(report, store, dict(list(queries().items())[2::4]), 4)


def on_s3_at_scale_10(report: Report) -> None:
    """Every eighth from q3, at scale 10."""
    lakes.read_every_file(lake := lakes.tpcds(10))
    with s3(lake) as store:
        compare(report, store, dict(list(queries().items())[2::8]), 2.5)


def tpch(report: Report) -> None:
    """TPC-H at scale 3 on a disk, against DuckDB."""
    lakes.read_every_file(lake := lakes.tpch(3))
    compare(report, Store(str(lake)), lakes.tpch_queries(), 1.3)
