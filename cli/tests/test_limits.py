"""Memory, threads, open files, and the size of a statement."""

import json
import signal
import socket
import subprocess
import sys

import pytest
from command import ROOT, Command
from servers import parquet


@pytest.fixture
def dpp(tmp_path):
    return Command(tmp_path)


def peak_mib(process):
    """Of a process that is still waiting for its output to be read."""
    process.stdout.readline()
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if "VmHWM" in line) >> 10


def test_the_default_limit_fits_the_machine(dpp):
    [setting] = dpp.rows("-c", "SHOW datafusion.runtime.memory_limit")
    assert setting.split(",")[1][0].isdigit()
    assert dpp.rows("--threads=3", "-c", "SHOW datafusion.execution.target_partitions")[0].endswith(
        ",3"
    )
    assert dpp.rows("--memory-limit=160M", "-c", "SHOW dpp.file_cache_size")[0].endswith(
        f",{10 << 20}"
    )
    for flag in "--memory-limit=lots", "--memory-limit=1", "--threads=0", "--temp-dir=/dev/null/x":
        assert flag.split("=")[1] in dpp.error(flag, "-c", "SELECT 1")


def test_a_sort_spills_and_leaves_nothing_behind(dpp):
    sql = "SELECT repeat('x', 200) || value AS s FROM range(400000) ORDER BY value % 1000, s"
    out, _ = dpp.run(
        "--memory-limit=48M", "--temp-dir=spill", "-c", f"EXPLAIN ANALYZE VERBOSE {sql}"
    )
    sort = next(line for line in out.splitlines() if "SortExec" in line)
    assert "spill_count=0" not in sort and not list((dpp.home / "spill").iterdir())


def test_a_grouping_spills_however_many_cores_there_are(dpp):
    sql = "SELECT count(*) FROM (SELECT value, count(*) FROM range(3000000) GROUP BY 1)"
    assert dpp.rows("--threads=32", "--memory-limit=128M", "-c", sql) == ["3000000"]


def test_what_cannot_spill_names_the_flag(dpp):
    sql = "SELECT cardinality(array_agg(repeat('x', 200) || value)) FROM range(1000000)"
    assert "--memory-limit" in dpp.error("--memory-limit=32M", "-c", sql)


WIDE = "(SELECT value AS v, repeat('x', 1000) || value AS s FROM range(100000))"


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT count(*) FROM {WIDE} a FULL JOIN {WIDE} b USING (s)",
        f"SELECT max(n) FROM (SELECT s, count(*) OVER () AS n FROM {WIDE}) WHERE s > 'a'",
        f"SELECT sum(cardinality(a)) FROM (SELECT array_agg(s) AS a FROM {WIDE} GROUP BY v / 9)",
    ],
)
def test_a_hundred_megabytes_of_state_fit_a_small_limit(dpp, sql):
    assert dpp.rows("--memory-limit=48M", "-c", sql) == ["100000"]


def test_wide_rows_and_a_large_limit_are_sorted(dpp):
    rows = "(SELECT value AS v, repeat('x', 6000) || value AS s FROM range(8000))"
    for sql, count in [
        (f"{rows} ORDER BY v DESC", "8000"),
        (f"SELECT lag(s) OVER (PARTITION BY v % 3000 ORDER BY v) AS s FROM {rows}", "8000"),
        (f"{WIDE} ORDER BY v DESC LIMIT 60000 OFFSET 5", "60000"),
    ]:
        (dpp.home / "out.parquet").unlink(missing_ok=True)
        assert dpp.rows("--memory-limit=48M", "-c", f"COPY ({sql}) TO 'out.parquet'") == [count]


def test_a_sort_spills_while_the_one_below_it_holds_the_memory(dpp):
    rows = "SELECT value AS v, md5('a' || value) AS a, md5('b' || value) AS b FROM range(60000)"
    dpp.run("-c", f"COPY ({rows}) TO 't.parquet'")
    calls = "min(a) OVER (ORDER BY b) x, max(b) OVER (ORDER BY a) y, min(a) OVER (ORDER BY -v) z"
    sql = f"SELECT count(DISTINCT x), max(y), min(z) FROM (SELECT {calls} FROM 't.parquet')"
    assert dpp.rows("--memory-limit=32M", "-c", sql) == dpp.rows("-c", sql)


def test_ordered_lists_of_many_groups_do_not_hang(dpp):
    dpp.run(
        "-c", "COPY (SELECT value AS v, md5('' || value) AS s FROM range(60000)) TO 't.parquet'"
    )
    lists = "SELECT array_agg(s ORDER BY -v) AS a FROM 't.parquet' GROUP BY v / 2"
    assert dpp.rows("--threads=2", "-c", f"SELECT sum(cardinality(a)) FROM ({lists})") == ["60000"]


def test_tables_in_memory_count(dpp):
    part = f"SELECT * FROM {WIDE} LIMIT 25000"
    for more in f"CREATE TABLE u AS {WIDE}", f"INSERT INTO t {WIDE}":
        statements = ["-c", f"CREATE TABLE t AS {part}", "-c", more]
        assert "A table in memory" in dpp.error("--memory-limit=80M", *statements)
    again = ["-c", f"CREATE TABLE t AS {part}", "-c", "DROP TABLE t"] * 4
    dpp.run("--memory-limit=80M", *again)


def test_a_temporary_folder_that_takes_no_rows_is_named(dpp):
    sql = f"SELECT count(*) FROM {WIDE} a JOIN {WIDE} b USING (s)"
    message = dpp.error("--memory-limit=48M", "--temp-dir=/proc", "-c", sql)
    assert "temporary rows in /proc" in message and "--temp-dir" in message


def test_a_table_for_a_pipe_and_a_json_array_are_not_held_whole(dpp):
    item = '{"s": "' + "x" * 10000 + '"}'
    (dpp.home / "a.json").write_text(f"[{', '.join([item] * 10000)}]")
    peaks = []
    for sql in [
        "SELECT repeat('x', 1000) FROM range(1000)",
        "SELECT repeat('x', 1000) FROM range(300000)",
        "SELECT repeat('x', 100 * count(*)) FROM 'a.json'",
    ]:
        with dpp.start("--threads=2", "-c", sql) as process:
            peaks.append(peak_mib(process))
            assert process.stdout.readline().startswith("|")
    assert max(peaks) < peaks[0] + 150, peaks


def chain(count, term, separator):
    return separator.join(term.format(n) for n in range(count))


def test_long_chains_work_up_to_their_limits(dpp):
    for n in range(3):
        (dpp.home / f"t/p={n}").mkdir(parents=True)
        (dpp.home / f"t/p={n}/f.parquet").write_bytes(parquet(v=[n, -1]))
    for sql, answer in [
        (
            f"SELECT count(*), sum(n) FROM ({chain(3000, 'SELECT {} AS n', ' UNION ALL ')})",
            "3000,4498500",
        ),
        (f"SELECT count(*) FROM t WHERE {chain(30000, 'v = {}', ' OR ')}", "3"),
        (f"SELECT count(*) FROM t WHERE {chain(1000, '(p = {0} AND v = {0})', ' OR ')}", "3"),
        (f"SELECT count(*) FROM t WHERE {chain(3000, 'v <> {}', ' AND ')}", "3"),
        (f"SELECT {chain(300, 'v', ' + ')} FROM t WHERE v = 1", "300"),
    ]:
        assert dpp.rows("--lake=.", script=sql) == [answer]


@pytest.mark.parametrize(
    ("count", "term", "separator", "limit"),
    [
        (100_001, "true", " OR ", "100000 terms"),
        (10_001, "1", " UNION ALL SELECT ", "10000 branches"),
        (1_001, "1", " EXCEPT SELECT ", "1000 branches"),
        (5_001, "true", " AND ", "5000 conditions"),
        (300_000, "1", " + ", "1000 levels"),
        (1_002, "1", " INTERSECT SELECT ", "1000 branches"),
        (30_000, "[]", "", "1000 brackets"),
        (20_000, "1", " |> WHERE ", "1000 pipe"),
        (100_000, "(", "", "ecursion"),
    ],
)
def test_longer_chains_are_refused(dpp, count, term, separator, limit):
    assert limit in dpp.error(script=f"SELECT {chain(count, term, separator)}")


def test_too_many_joins_are_refused(dpp):
    assert "256 tables" in dpp.error(script=f"SELECT 1 FROM {chain(257, 't{}', ', ')}")


@pytest.mark.parametrize("stage", ["planning", "listing"])
def test_ctrl_c_ends_a_script_at_any_stage(dpp, stage):
    slow = "SELECT levenshtein(repeat('a', 300000), repeat('b', 300000))"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        dpp.variables = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        with dpp.start(
            "--anonymous",
            "-c",
            "SELECT 1",
            "-c",
            slow if stage == "planning" else "SELECT * FROM 's3://lake/t'",
        ) as process:
            process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(10) == 130


@pytest.mark.parametrize("is_remote", [False, True])
def test_256_open_files_are_enough(dpp, is_remote):
    for name, content in (
        ("a/p={}/f.parquet", parquet(v=[1])),
        ("b/p={}/f.csv", b"v\n" + b"1\n" * 9000),
    ):
        for n in range(400 if name[0] == "a" else 100):
            (file := dpp.home / "lake" / name.format(n)).parent.mkdir(parents=True)
            file.write_bytes(content)
    dpp.prefix = ["prlimit", "--nofile=256"]
    meter = [
        sys.executable,
        ROOT / "benches/s3_meter.py",
        dpp.home / "lake",
        "--port=0",
        "--latency-ms=500",
    ]
    with subprocess.Popen(meter, stdout=subprocess.PIPE, text=True) as server:
        try:
            dpp.variables = {"AWS_ENDPOINT_URL": server.stdout.readline().strip()}
            flags = [
                "--anonymous",
                "--threads=64",
                f"--lake={'s3://' * is_remote}lake",
                "-cSET dpp.file_cache_size = 0",
            ]
            union = " UNION ALL ".join(
                f"SELECT v FROM {table} WHERE v > -{n}" for n, table in enumerate("aaab")
            )
            assert dpp.rows(*flags, "-c", f"SELECT sum(v) FROM ({union})") == [str(1200 + 900_000)]
            assert dpp.rows(
                *flags, "-c", "COPY a TO 'copy/' STORED AS PARQUET PARTITIONED BY (p)"
            ) == ["400"]
        finally:
            server.kill()


def test_a_large_limit_spills_though_its_rows_alone_would_fit(dpp):
    rows = (
        "SELECT value, value * 7919 % 10000 AS v, repeat('x', 99) || value AS s FROM range(400000)"
    )
    sql = f"SELECT count(s) FROM ({rows} ORDER BY v, value LIMIT 10000)"
    assert dpp.rows("--memory-limit=48M", "--threads=1", "-c", sql) == ["10000"]


def test_the_states_of_a_few_large_groups_are_not_gathered_uncounted(dpp):
    rows = "SELECT value % 50 AS g, value, repeat('x', 400) || value AS s FROM range(%d)"
    counts = f"SELECT count(DISTINCT s) AS a, count(DISTINCT value) AS b FROM ({rows}) GROUP BY g"
    peaks = []
    for size in 100, 600_000:
        sql = f"SELECT sum(a + b) FROM ({counts})".replace("%d", str(size))
        flags = ["--memory-limit=128M", "--threads=2", "--format=csv", "--summary=json"]
        out, summary = dpp.run(*flags, "-c", sql)
        assert out.split()[-1] == str(2 * size)
        peaks.append(json.loads(summary)["peak_memory"])
    # The texts take 240 MB, and to gather them takes several copies.
    assert peaks[1] - peaks[0] < 384 << 20
