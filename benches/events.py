"""Everyday questions over a lake with text keys and files of 10 MB, against DuckDB."""

import tomllib
from itertools import permutations

import lakes
from against_duckdb import compare
from engines import OURS, ROOT, TUNED_DUCKDB, Store, run_in_one_process, s3
from events_lake import events
from report import Report, same_answer

QUERIES = tomllib.loads((ROOT / "benches/events.toml").read_text())
LIMIT = "--memory-limit=256M"


def on_disk(report: Report) -> None:
    """Twelve everyday queries over 20 million events on a disk, against DuckDB."""
    lakes.read_every_file(lake := events(20))
    compare(report, Store(str(lake)), QUERIES["everyday"], 1.3)


def on_s3(report: Report) -> None:
    """The same on S3."""
    with s3(events(20)) as store:
        compare(report, store, QUERIES["everyday"], 1.4)


def written_orders(report: Report) -> None:
    """Three joins of four tables on text keys, each with its tables written in every order."""
    store = Store(str(events(20)))
    for name, join in QUERIES["joins"].items():
        times, answers = [], []
        for tables in permutations(join["tables"]):
            sql = join["query"].format(", ".join(tables))
            runs = run_in_one_process(OURS, store, [sql] * report.repeats)
            times.append(min(run.seconds for run in runs))
            answers.append(runs[0].rows)
        report.check(name, all(same_answer(rows, answers[0]) for rows in answers))
        print(f"{name}: from {min(times):.3f} s to {max(times):.3f} s")
        report.at_most(f"{name}, slowest order / quickest", max(times) / min(times), 1.5)


def limited(report: Report) -> None:
    """Under 256 MiB: the events lake's queries and TPC-H at scale 3, against DuckDB."""
    [duckdb] = TUNED_DUCKDB["disk"]
    for lake, workload in [
        (events(20), QUERIES["large_state"] | QUERIES["everyday"]),
        (lakes.tpch(3), lakes.tpch_queries()),
    ]:
        for name, sql in workload.items():
            [ours], [peer] = (
                run_in_one_process(engine.plus(LIMIT), Store(str(lake)), [sql])
                for engine in (OURS, duckdb)
            )
            # An average of decimals has four more places here, and is a double in DuckDB.
            report.check(name, same_answer(ours.rows, peer.rows, tolerance=1e-4))
            report.at_most(f"{name}, peak MiB", ours.peak_mib, 450)
            report.at_most(f"{name}, dpp / DuckDB", ours.seconds / peer.seconds, 3)


def spilling_growth(report: Report) -> None:
    """A join that spills, over 4 and over 40 million events, under 64 MiB."""
    engine, sql = OURS.plus("--memory-limit=64M"), QUERIES["large_state"]["sent_twice"]
    [small], [large] = (run_in_one_process(engine, Store(str(events(n))), [sql]) for n in (4, 40))
    print(f"  {small.seconds:.2f} s in {small.peak_mib:.0f} MiB", end="; ")
    print(f"{large.seconds:.2f} s in {large.peak_mib:.0f} MiB")
    report.at_most("time, ten times the events", large.seconds / small.seconds, 15)
    report.at_most("memory, ten times the events", large.peak_mib / small.peak_mib, 1.25)
