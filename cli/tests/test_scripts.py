"""What a scheduler relies on: parameters, errors, statuses and formats."""

import bz2
import gzip
import json
import lzma
import os
import re
import shlex

import pyarrow.parquet as pq
import pytest
from command import LAKE, ROOT, Command
from servers import serving


@pytest.fixture
def dpp(tmp_path):
    return Command(tmp_path)


def test_a_parameter_is_a_value_and_never_sql(dpp):
    text = "x'; DROP TABLE sales; -- $n=1"
    assert dpp.rows(f"--param=s={text}", "--param=zip=00417", "-c", "SELECT $s, $zip") == [
        f"{text},00417"
    ]
    sql = "SELECT value * $n FROM range(20) WHERE value > $least ORDER BY 1 LIMIT $n OFFSET $1"
    assert dpp.rows("--param=n=2", "--param=least=9", "--param=1=1", "-c", sql) == ["22", "24"]
    assert dpp.rows(
        LAKE, "--param=day=2024-03-02", "-c", "SELECT count(*) FROM sales WHERE day = $day"
    ) == ["3"]
    assert dpp.rows("--param=n=2", "-c", "PREPARE p(INT) AS SELECT $1 + -($n); EXECUTE p(5)") == [
        "3"
    ]
    assert "$other has no value" in dpp.error("--param=n=1", "-c", "SELECT $other")


@pytest.mark.parametrize(
    "faulty",
    [
        "SELECT nothing\nFROM range(1)",
        "SELECT nothing FROM (",
        "SELECT nothing FROM 's3://id:hush@lake'",
    ],
)
def test_an_error_names_the_file_the_line_and_the_statement(dpp, faulty):
    (dpp.home / "job.sql").write_text(f"SELECT 1;\n\n-- A comment.\nSELECT 2; {faulty};\nSELECT 4")
    out, errors = dpp.run("--format=csv", "-f", "job.sql", status=1)
    assert "in job.sql, line 4, statement 3: SELECT nothing" in errors and "hush" not in errors
    assert "line 2, statement 2" in dpp.error(script="SELECT 1;\nSELECT 'open")
    assert out.splitlines()[1::2] == ["1", "2"]


def test_the_status_tells_whether_to_try_again(dpp):
    dpp.variables = {"AWS_ACCESS_KEY_ID": "the-key", "AWS_SECRET_ACCESS_KEY": "the-secret"}
    dpp.error("--no-such-flag", status=2)
    for sql in "SELEC 1", "SELECT 1 / 0", "SELECT * FROM 'no/such/folder'":
        dpp.error("-c", sql, status=1)
    for arguments in ["--lake=s3://lake"], ["--catalog=thrift://127.0.0.1:1"]:
        dpp.error(*arguments, "-c", "SELECT 1", status=75)
    with serving(lambda request: (403, b"<Error><Code>AccessDenied</Code></Error>")) as url:
        dpp.variables["AWS_ENDPOINT_URL"] = url
        assert "AccessDenied" in dpp.error("--lake=s3://lake", "-c", "SELECT 1", status=1)


def test_a_program_can_read_the_summary(dpp):
    script = "SELECT amount FROM sales JOIN days USING (day) WHERE holiday;\nSELECT * FROM nowhere"
    done, failed = map(json.loads, dpp.error(LAKE, "--summary=json", script=script).splitlines())
    assert (done["rows"], done["line"], done["pruning"]["directories_kept"]) == (6, 1, 2)
    assert (failed["kind"], failed["statement"], failed["transient"]) == ("TableNotFound", 2, False)
    assert dpp.run("--summary=none", "-c", "SELECT 1")[1] == ""


@pytest.mark.parametrize(
    ("name", "module", "text"),
    [("o.csv.gz", gzip, "a\n1\n"), ("O.CSV.BZ2", bz2, "a\n1\n"), ("o.jsonl.xz", lzma, '{"a":1}\n')],
)
def test_copy_compresses_by_the_name(dpp, name, module, text):
    dpp.run("-c", f"COPY (SELECT 1 AS a) TO '{name}'")
    assert module.decompress((dpp.home / name).read_bytes()).decode() == text


def test_json_is_one_array_and_parquet_one_file(dpp):
    many = "SELECT value AS v, NULL AS n FROM range(10000) ORDER BY 1"
    expected = [{"v": v, "n": None} for v in range(10000)]
    assert json.loads(dpp.run("--format=json", "-c", many)[0]) == expected
    assert json.loads(dpp.run("--format=json", "-c", f"{many} LIMIT 0")[0]) == []
    with open(dpp.home / "out.parquet", "wb") as file:
        script = f"CREATE TABLE t (a INT); INSERT INTO t VALUES (1); {many}; SELECT 2"
        process = dpp.start("--format=parquet", "-c", script, stdout=file)
        assert "only one result" in process.communicate()[1]
    assert pq.read_table(dpp.home / "out.parquet").to_pylist() == expected


@pytest.mark.parametrize("kind", ["table", "csv"])
def test_a_closed_pipe_ends_quietly(dpp, kind):
    read, write = os.pipe()
    os.close(read)
    process = dpp.start(
        f"--format={kind}", "-c", "SELECT * FROM range(100000)", stdout=write, stderr=write
    )
    os.close(write)
    assert process.wait(120) == 0


def test_the_readme_s_example_runs_in_an_empty_folder(dpp):
    [example] = re.findall(r"```sh\ndpp (.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    out, errors = dpp.run(*shlex.split(example.replace("\\\n", "")))
    assert "| 75 " in out and "kept 2 of 7" in errors


def test_a_file_of_definitions_runs_first_and_prints_nothing(dpp):
    (dpp.home / "views.sql").write_text("CREATE VIEW v AS SELECT 7 AS n; SELECT 1;")
    assert dpp.rows("--init=views.sql", "-c", "FROM v") == ["7"]
    assert "absent.sql" in dpp.error("--init=absent.sql", "-c", "SELECT 1")


def test_explain_analyze_fits_a_terminal_and_tells_what_pruned(dpp):
    explain = "EXPLAIN ANALYZE SELECT sum(amount) FROM sales %s JOIN days USING (day) %s"
    out, _ = dpp.run(LAKE, "-c", explain % ("", "WHERE holiday"), "-c", explain % ("FULL", ""))
    assert max(map(len, out.splitlines())) <= 100
    assert re.search(r"Scan sales +6 rows +[\d.]+.?s", out)
    assert "directories_kept=2, directories_seen=7" in out and "not pruned by" in out


def test_the_summary_has_bytes_and_memory(dpp):
    sort = "SELECT repeat('x', 200) || value AS s FROM range(300000) ORDER BY value % 1000, s"
    sqls = ["-cSELECT sum(amount) FROM sales", f"-cCOPY ({sort}) TO 'out.parquet'"]
    _, errors = dpp.run(LAKE, "--summary=json", "--memory-limit=48M", *sqls)
    scan, spill = map(json.loads, errors.splitlines())
    assert scan["bytes_read"] > 0 == scan["bytes_spilled"] and spill["bytes_spilled"] > 0
    assert spill["peak_memory"] >= scan["peak_memory"] > 1 << 20
