"""Benchmarks over the 99 TPC-DS queries at scale 1."""

import csv
import os
import re
from statistics import geometric_mean, median

import lakes
from engines import (
    OURS,
    ROOT,
    STOCK,
    Engine,
    QueryFailed,
    Rows,
    Store,
    run_in_one_process,
    s3,
    two_workers,
)
from report import Report, allowance, same_answer

#: The fact tables that have a NULL partition, which the targets do not count.
WITH_NULL_PARTITION = (
    "store_sales",
    "store_returns",
    "catalog_sales",
    "web_sales",
    "web_returns",
)


def queries() -> dict[str, str]:
    """All of them, or those that DPP_BENCH_QUERIES names, as in `q2,q58`."""
    chosen = os.environ.get("DPP_BENCH_QUERIES")
    return {n: sql for n, sql in lakes.tpcds_queries().items() if n in (chosen or n).split(",")}


def answer(engine: Engine, store: Store, sql: str) -> Rows:
    return run_in_one_process(engine, store, [sql])[0].rows


def agree(a: Rows, b: Rows, engines: tuple[Engine, Engine], store: Store, sql: str) -> bool:
    """A limit may cut through rows that tie, so answers that differ are compared without it."""
    if same_answer(a, b):
        return True
    unlimited, limits = re.subn(r"(?i)\blimit\s+\d+\s*;?\s*$", "", sql)
    first, second = (answer(engine, store, unlimited) for engine in engines)
    return limits > 0 and len(a) == len(b) and same_answer(first, second)


def partitions(report: Report) -> None:
    """The partitions that each query reads, against tpcds_partitions.csv."""
    with open(ROOT / "benches/tpcds_partitions.csv") as file:
        targets = {row["query"]: int(row["target"]) for row in csv.DictReader(file)}
    lake = lakes.tpcds(1)
    disk = Store(str(lake))
    with s3(lake, latency_ms=0) as store:
        for name, sql in queries().items():
            # Opening the tables reads the samples, which do not count.
            _, run = run_in_one_process(OURS, store, [f"EXPLAIN {sql}", sql])
            report.check(name, agree(run.rows, answer(STOCK, disk, sql), (OURS, STOCK), disk, sql))
            nulls = sum(bool(re.search(rf"\b{t}\b", sql)) for t in WITH_NULL_PARTITION)
            read, most = run.counts["partitions_read"], targets[name] + nulls
            report.at_most(f"{name} partitions", read, most)
            if read > most:
                _, warm = run_in_one_process(OURS, store, [sql, sql])
                print(f"         {warm.counts['partitions_read']} on a repeat")


def times(report: Report) -> None:
    """Each query on disk, against stock: one cold run, and the median of the warm ones."""
    store = Store(str(lakes.tpcds(1)))
    cold_ratios, warm_ratios = [], []
    for name, sql in queries().items():
        (stock, *stock_again), (ours, *ours_again) = (
            run_in_one_process(engine, store, [sql] * (1 + report.repeats))
            for engine in (STOCK, OURS)
        )
        for run in (ours, *ours_again):
            report.check(name, agree(run.rows, stock.rows, (OURS, STOCK), store, sql))
        stock_warm = median(run.seconds for run in stock_again)
        ours_warm = median(run.seconds for run in ours_again)
        cold_ratios.append(stock.seconds / ours.seconds)
        warm_ratios.append(stock_warm / ours_warm)
        print(
            f"{name:<5}cold {stock.seconds:7.3f} s stock {ours.seconds:7.3f} s dpp    "
            f"warm {stock_warm:7.3f} s stock {ours_warm:7.3f} s dpp    "
            f"{stock.peak_mib:5.0f} MiB stock {ours.peak_mib:5.0f} MiB dpp"
        )
        if ours.seconds > allowance(stock.seconds):
            report.at_most(f"{name} cold, seconds", ours.seconds, allowance(stock.seconds))
        if ours_warm > allowance(stock_warm):
            report.at_most(f"{name} warm, seconds", ours_warm, allowance(stock_warm))
    report.at_least("cold, geometric mean of stock / dpp", geometric_mean(cold_ratios), 3)
    print(f"  warm, geometric mean of stock / dpp: {geometric_mean(warm_ratios):.3g}")


def join_sides(_report: Report) -> None:
    """Which hash joins build on another side than stock's do."""
    store = Store(str(lakes.tpcds(1)))
    differing = total = 0
    for name, sql in queries().items():
        plans = (answer(engine, store, f"EXPLAIN {sql}")[-1][1] for engine in (STOCK, OURS))
        stock, ours = (
            re.findall(r"HashJoinExec: .*? on=\[\((.*?), (.*?)\)[,\]]", re.sub(r"@\d+", "", plan))
            for plan in plans
        )
        swapped = [f"{a} = {b}" for a, b in ours if (a, b) not in stock and (b, a) in stock]
        differing += len(swapped)
        total += len(ours)
        if swapped:
            print(f"{name:<5}{'; '.join(swapped)}")
    print(f"  {differing} of {total} hash joins have their sides swapped")


def on_cluster(report: Report) -> None:
    """The answers on two workers, against one process's."""
    store = Store(str(lakes.tpcds(1)))
    agreeing = 0
    for name, sql in queries().items():
        with two_workers(store) as workers:
            spread = OURS.plus(workers)
            try:
                rows = answer(spread, store, sql)
            except QueryFailed as ours:
                try:
                    answer(STOCK.plus(workers), store, sql)
                except QueryFailed as stock:
                    print(f"\n{name} fails in the engine without pruning too: {stock}")
                else:
                    report.check(f"{name} on workers: {ours}", False)
                continue
            is_right = agree(rows, answer(OURS, store, sql), (spread, OURS), store, sql)
        report.check(f"{name} on workers", is_right)
        agreeing += is_right
        print(name, end=" ", flush=True)
    print(f"\n  {agreeing} queries give the single-process answer")
