"""Benchmarks of other lakes than TPC-DS in daily partitions, and of other ways in."""

import subprocess
import sys
import tempfile
from pathlib import Path

import lakes
from engines import (
    OURS,
    PACKAGE,
    ROOT,
    STOCK,
    UNPLANNED,
    Engine,
    Store,
    run_in_one_process,
    s3,
    two_workers,
)
from lakes import Q6, Q6_TABLES
from report import Report, allowance, same_answer


def large_files(report: Report) -> None:
    """Queries that can stop early, over sixty large files on S3."""
    queries = {
        "newest ten": """SELECT ss_sold_date_sk, ss_ticket_number, ss_item_sk FROM store_sales
            ORDER BY 1 DESC NULLS LAST, 2, 3 LIMIT 10""",
        "dearest ten": """SELECT ss_net_paid, ss_ticket_number, ss_item_sk FROM store_sales
            ORDER BY 1 DESC NULLS LAST, 2, 3 LIMIT 10""",
        "max": "SELECT max(ss_net_paid) FROM store_sales",
        "LIMIT 10": "SELECT count(ss_item_sk) FROM (SELECT * FROM store_sales LIMIT 10)",
        "one day": "SELECT sum(ss_quantity) FROM store_sales WHERE ss_sold_date_sk = 2451920",
    }
    with s3(lakes.monthly(lakes.tpcds(10, 10, Q6_TABLES))) as store:
        for label, sql in queries.items():
            stock, ours = (t.cold for t in report.measure(label, [STOCK, OURS], store, sql, 0))
            report.at_most("bytes, dpp / stock", ours.count("bytes") / stock.count("bytes"), 1.25)
            report.at_most("seconds", ours.seconds, allowance(stock.seconds))


def tenants(report: Report) -> None:
    """Ten of many directories on one level of S3, listed and named by a template."""
    sql = "SELECT sum(v) FROM {} JOIN chosen ON tenant = id"
    template = OURS.plus(
        """-cCREATE EXTERNAL TABLE named STORED AS PARQUET LOCATION 's3://lake/t/'
        OPTIONS ('dpp.path_template' 'tenant={tenant}')""",
        name="dpp, template",
    )
    seconds = []
    for size in (2_000, 200_000):
        with s3(lakes.tenants(size)) as store:
            [listed] = report.measure(f"{size} tenants", [OURS], store, sql.format("t"), 0)
            [named] = report.measure(f"{size} tenants", [template], store, sql.format("named"), 0)
        report.check("ten tenants", listed.cold.runs[0].rows == named.cold.runs[0].rows == [["10"]])
        report.at_most("requests", listed.cold.count("requests"), 300)
        report.at_most("requests with a template", named.cold.count("requests"), 40)
        seconds.append(listed.cold.seconds)
    report.at_most("time, 200,000 / 2,000", seconds[1] / seconds[0], 5)


def delta(report: Report) -> None:
    """q6 at scale 1 on S3 with its sales in a Delta table, beside plain directories."""
    plain_lake = lakes.tpcds(1, tables=Q6_TABLES)
    with s3(plain_lake) as plain_store, s3(lakes.with_delta_sales(plain_lake)) as store:
        [plain] = report.measure("q6, plain", [OURS], plain_store, Q6)
        [ours] = report.measure("q6, Delta", [OURS], store, Q6)
        with two_workers(store) as workers:
            [spread] = report.measure("q6, Delta", [OURS.plus(workers, name="workers")], store, Q6)
    answers = [timing.cold.runs[0].rows for timing in (plain, ours, spread)]
    report.check("q6, Delta", all(same_answer(answers[0], rows) for rows in answers))
    report.at_most("partitions", ours.cold.count("partitions_read"), 31)
    report.at_most("cold, Delta / plain", ours.cold.seconds / plain.cold.seconds, 1.25)


def planning(report: Report) -> None:
    """Planning ten stacked CTEs that regroup by a CASE of the key, and a join of 30 tables."""
    regroup = "CASE WHEN k % 2 = 0 THEN k + 1 WHEN k % 3 = 0 THEN k + 2 ELSE k END"
    steps = [f"c{n + 1} AS (SELECT {regroup} k, sum(v) v FROM c{n} GROUP BY 1)" for n in range(10)]
    sql = f"""EXPLAIN WITH c0 AS (SELECT p k, v FROM t), {", ".join(steps)}
        SELECT sum(v) FROM c10 JOIN keys USING (k)"""
    store, disabled = Store(str(lakes.wide(10_000))), OURS.plus("-cSET dpp.enabled = false")
    without, ours = (report.measure("ten CTEs", [e], store, sql, 5)[0] for e in (disabled, OURS))
    report.at_most("with the rule / without", ours.warm.seconds / without.warm.seconds, 2)

    joins = [f"JOIN keys k{n} ON k{n}.k = k{n // 2}.k" for n in range(1, 30)]
    sql = f"EXPLAIN SELECT count(*) FROM keys k0 {' '.join(joins)}"
    without, ours = (report.measure("30 tables", [e], store, sql, 5)[0] for e in (UNPLANNED, OURS))
    report.at_most("seconds", ours.warm.seconds, max(2 * without.warm.seconds, 0.1))


def insert(report: Report) -> None:
    """Two million rows into 5,000 partitions, with a pool of 200 MiB and 256 open files."""
    with tempfile.TemporaryDirectory(dir=lakes.GENERATED.parent) as lake:
        (Path(lake) / "t").mkdir()
        limited = Engine("dpp", ("prlimit", "--nofile=256", *OURS.command)).plus(
            "-cSET datafusion.runtime.memory_limit = '200M'",
            f"""-cCREATE OR REPLACE EXTERNAL TABLE t (v BIGINT, x DOUBLE, note VARCHAR, p BIGINT)
            STORED AS PARQUET PARTITIONED BY (p) LOCATION '{lake}/t/'""",
        )
        sql = """INSERT INTO t SELECT n, n / 7.0, repeat(CAST(n * 7919 AS VARCHAR), 8), n % 5000
            FROM range(2000000) a(n)"""
        [run] = run_in_one_process(limited, Store(lake), [sql])
        [check] = run_in_one_process(
            OURS, Store(lake), ["SELECT count(*) FROM t WHERE v % 5000 = p"]
        )
        files = [len(list(folder.iterdir())) for folder in (Path(lake) / "t").iterdir()]
    print(f"  {run.seconds:.2f} s")
    report.check("the inserted rows", check.rows == [["2000000"]] and len(files) == 5000)
    report.at_most("peak MiB", run.peak_mib, 400)
    report.at_most("files in a partition", max(files), 2)


def python(report: Report) -> None:
    """q6 at scale 10, warm, through the Python package and through dpp. Builds the package."""
    maturin = [f"{sys.prefix}/bin/maturin", "develop", "--release", "--quiet"]
    environment = Store("").environment | {"VIRTUAL_ENV": sys.prefix}
    subprocess.run(maturin, cwd=ROOT / "python", env=environment, check=True)
    lake = lakes.tpcds(10, 10, Q6_TABLES)
    with s3(lake) as remote:
        for store in (Store(str(lake)), remote):
            ours, package = report.measure("q6", [OURS, PACKAGE], store, Q6, warm_runs=9)
            report.at_most(
                f"{store.name}, Python / dpp", package.warm.seconds / ours.warm.seconds, 1.1
            )
