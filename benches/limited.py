"""Scale 10 under a memory limit of 1 GiB."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import lakes
from all_queries import agree, queries
from engines import DPP, OURS, QueryFailed, Store, run_in_one_process
from report import Report

LIMIT = "--memory-limit=1G"
MOST_MIB = 1536


def lines_of(report: Report, what: str, lake: Path, *arguments: str) -> int:
    start, lines = time.perf_counter(), 0
    with subprocess.Popen(
        [DPP, f"--lake={lake}", LIMIT, *arguments], stdout=subprocess.PIPE
    ) as process:
        assert process.stdout
        while chunk := process.stdout.read(1 << 20):
            lines += chunk.count(b"\n")
        _, status, usage = os.wait4(process.pid, 0)
    report.check(what, status == 0)
    report.at_most(
        f"{what}, in {time.perf_counter() - start:.0f} s: peak MiB",
        usage.ru_maxrss / 1024,
        MOST_MIB,
    )
    return lines


def large_jobs(report: Report) -> None:
    """Under 1 GiB: store_sales at scale 10 sorted into a pipe as a table, and compacted."""
    full = lakes.tpcds(10, 10, lakes.Q6_TABLES)
    totals = "SELECT count(*), sum(ss_net_paid) FROM store_sales"
    [before] = run_in_one_process(OURS, Store(str(full)), [totals])
    lines = lines_of(
        report,
        "sort to a table",
        full,
        "-cSELECT * FROM store_sales ORDER BY ss_net_paid, ss_item_sk",
    )
    report.check("the sorted rows", lines == int(before.rows[0][0]) + 4)
    with tempfile.TemporaryDirectory(dir=lakes.GENERATED.parent) as copy:
        shutil.copytree(full / "store_sales", f"{copy}/store_sales", copy_function=os.link)
        lines_of(
            report,
            "compaction",
            Path(copy),
            "-cINSERT OVERWRITE store_sales SELECT * FROM store_sales",
        )
        [after] = run_in_one_process(OURS, Store(copy), [totals])
        print(f"  {len(list(Path(copy).rglob('*.parquet')))} files are left")
    report.check("the compacted rows", after.rows == before.rows)


def all_99(report: Report) -> None:
    """Under 1 GiB: the 99 at scale 10. Each must give its usual answer."""
    store, limited, peaks = Store(str(lakes.tpcds(10))), OURS.plus(LIMIT), {}
    for name, sql in queries().items():
        try:
            [run] = run_in_one_process(limited, store, [sql])
        except QueryFailed as failure:
            report.check(f"{name}: {failure}", False)
            continue
        peaks[name] = run.peak_mib
        # A query that stays far below the limit runs as it does without one.
        if run.peak_mib > 700:
            [free] = run_in_one_process(OURS, store, [sql])
            report.check(name, agree(run.rows, free.rows, (limited, OURS), store, sql))
    print(f"  {len(peaks)} finish")
    largest = max(peaks, key=peaks.__getitem__)
    report.at_most(f"peak MiB, in {largest}", peaks[largest], MOST_MIB)
