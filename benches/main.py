"""Benchmarks dpp against stock DataFusion, DuckDB and Polars, and checks every answer.

Exits with 1 if an answer is wrong. Missed targets are listed at the end.
"""

import argparse
import sys
from collections.abc import Callable

import against_duckdb
import all_queries
import catalogs
import clustered
import events
import limited
import merge
import other_lakes
import single_queries
from report import Report

BENCHMARKS: dict[str, Callable[[Report], None]] = {
    "q6": single_queries.q6,
    "q6-small": single_queries.q6_small,
    "unpruned": single_queries.unpruned,
    "hourly": single_queries.hourly,
    "wide": single_queries.wide,
    "tenants": other_lakes.tenants,
    "large-files": other_lakes.large_files,
    "delta": other_lakes.delta,
    "catalogs": catalogs.catalogs,
    "events": events.on_disk,
    "events-s3": events.on_s3,
    "events-orders": events.written_orders,
    "limited-events": events.limited,
    "limited-growth": events.spilling_growth,
    "limited-jobs": limited.large_jobs,
    "limited-tpcds": limited.all_99,
    "clustered": clustered.clustered,
    "planning": other_lakes.planning,
    "insert": other_lakes.insert,
    "merge": merge.merge,
    "python": other_lakes.python,
    "cluster": single_queries.cluster,
    "tpcds-partitions": all_queries.partitions,
    "tpcds-times": all_queries.times,
    "tpcds-duckdb": against_duckdb.on_disk,
    "tpcds-duckdb-10": against_duckdb.on_disk_at_scale_10,
    "tpcds-duckdb-s3": against_duckdb.on_s3,
    "tpcds-duckdb-s3-10": against_duckdb.on_s3_at_scale_10,
    "tpch": against_duckdb.tpch,
    "tpcds-join-sides": all_queries.join_sides,
    "tpcds-cluster": all_queries.on_cluster,
    "million": single_queries.million,
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description=__doc__,
        epilog="\n".join(f"{name:<20}{run.__doc__}" for name, run in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", help="benchmarks to run; all but million by default")
    parser.add_argument("--repeats", type=int, default=3, help="runs behind each median")
    args = parser.parse_args()
    if unknown := set(args.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")

    report = Report(args.repeats)
    for name in args.names or [name for name in BENCHMARKS if name != "million"]:
        print(f"\n== {name}: {BENCHMARKS[name].__doc__}", flush=True)
        BENCHMARKS[name](report)
    print(f"\n{len(report.wrong)} wrong answers, {len(report.missed)} missed targets")
    for line in report.wrong + report.missed:
        print(f"  {line}")
    return 1 if report.wrong else 0


if __name__ == "__main__":
    sys.exit(main())
