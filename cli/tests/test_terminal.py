"""`dpp` on a terminal."""

import contextlib
import socket
import subprocess

import pexpect
import pytest
from command import DPP, LAKE, environment
from servers import Aws

MANY = "SELECT value FROM range(250)"


@pytest.fixture
def terminal(tmp_path):
    started = []

    def start(*arguments, **variables):
        options = {
            "env": environment(tmp_path, TERM="xterm", **variables),
            "encoding": "utf-8",
            "timeout": 120,
            "dimensions": (50, 200),
        }
        started.append(pexpect.spawn(DPP, list(arguments), **options))
        return started[-1]

    yield start
    for process in started:
        process.close(force=True)


def piped(*arguments):
    return subprocess.run([DPP, *arguments], capture_output=True, text=True, check=True)


def test_only_a_table_on_a_terminal_is_capped(terminal):
    shown = terminal("-c", MANY).read()
    assert "| 99 " in shown and "| 100 " not in shown
    assert "first 100 of 250 rows" in shown
    assert "first 7 of 250" in terminal("--max-rows=7", "-c", MANY).read()
    for whole in [
        terminal("--max-rows=0", "-c", MANY).read(),
        terminal("--format=csv", "-c", MANY).read(),
        piped("-c", MANY).stdout,
    ]:
        assert "249" in whole and "first" not in whole


@pytest.mark.parametrize(
    ("typed", "result"),
    [
        ("SELECT count(*) + 1000 FROM sal\t;", "1021"),
        ("SELECT count(holi\t) + 1000 FROM DA\t;", "1007"),
        ("SELECT 1000 + count(*)\rFROM sales s\rWHERE s.amo\t IS NOT NULL;", "1021"),
        ('CREATE TABLE t AS SELECT 1041 AS "Odd Name"; \rSELECT od\t + 1 FROM t;', "1042"),
    ],
)
def test_tab_completes_tables_and_columns(terminal, typed, result):
    prompt = terminal(LAKE)
    for line in typed.split("\r"):
        prompt.expect_exact("\x1b[?2004h")
        prompt.send(line + "\r")
    assert prompt.expect_exact([f"| {result}", "error"]) == 0, prompt.before


@pytest.mark.parametrize("statement", ["DESCRIBE {}", "SHOW COLUMNS FROM {}"])
def test_describing_a_table_lists_its_partition_columns_beside_the_rows(statement):
    done = piped(LAKE, "-c", statement.format("sales"))
    assert done.stderr.splitlines()[1:] == ["Partitioned by day"]
    assert "Partitioned" not in done.stdout
    assert "Partitioned" not in piped(LAKE, "-c", statement.format("days")).stderr


def test_a_long_query_shows_progress_until_it_is_cancelled(terminal):
    prompt = terminal(LAKE)
    prompt.expect_exact("dpp> ")
    prompt.send("SELECT sum(amount + value) FROM sales, range(1000000000000000);\r")
    prompt.expect(r"7 of 7 directories, 7 files, [\d.]+ KiB")
    prompt.sendintr()
    prompt.expect_exact("Cancelled")
    prompt.expect_exact("dpp> ")


def test_a_long_write_shows_progress(terminal, tmp_path):
    endless = "SELECT value, value % 2 AS p FROM range(1000000000000000)"
    copy = f"COPY ({endless}) TO '{tmp_path}/t/' STORED AS PARQUET PARTITIONED BY (p)"
    terminal("-c", copy).expect(r"wrote [1-9]\d* rows")


def test_a_pipe_gets_no_progress():
    done = piped("-c", "SELECT sum(value % 7) FROM range(30000000)")
    assert len(done.stderr.splitlines()) == 1 and "\x1b" not in done.stderr


KEYS = {"AWS_ACCESS_KEY_ID": "the-key", "AWS_SECRET_ACCESS_KEY": "the-secret"}


def test_tab_completes_a_catalog_s_names(terminal):
    with contextlib.ExitStack() as stack:
        (aws := Aws(stack)).table({"quantity": "int"}, name="orders")
        prompt = terminal("--catalog=glue://", AWS_ENDPOINT_URL=aws.url, **KEYS)
        prompt.expect_exact("\x1b[?2004h")
        prompt.send("SELECT count(*) + 1000 FROM d\t.ord\t WHERE quan\t > 0;\r")
        assert prompt.expect_exact(["| 1000", "error"]) == 0, prompt.before


@pytest.mark.parametrize("stage", ["planning", "listing"])
def test_the_prompt_survives_ctrl_c_at_any_stage(terminal, tmp_path, stage):
    # Constants are folded while planning, so this takes far longer than the test waits.
    slow = "SELECT levenshtein(repeat('a', 300000), repeat('b', 300000))"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        prompt = terminal(AWS_ENDPOINT_URL=f"http://127.0.0.1:{silent.getsockname()[1]}", **KEYS)
        prompt.expect_exact("\x1b[?2004h")
        prompt.send((slow if stage == "planning" else "SELECT * FROM 's3://lake/t'") + ";\r")
        prompt.expect_exact("working")
        prompt.sendintr()
        prompt.expect_exact("Cancelled", timeout=10)
        prompt.expect_exact("\x1b[?2004h")
        prompt.send("SELECT 1000 + 1;\r")
        prompt.expect_exact("| 1001")
