"""Runs one engine in a process of its own, a query at a time, and measures it."""

import csv
import io
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
DPP = os.environ.get("DPP", str(TARGET / "release/dpp"))
#: The newest DuckDB has no S3 extension yet, so it is installed beside the one that has.
NEWEST_DUCKDB = ROOT / "benches/.venv/newest"
REPORT = re.compile(r"\d+ rows in ([\d.]+) s")
WORKER_SECRET = secrets.token_hex()

Rows = list[list[str]]


class QueryFailed(Exception):
    pass


@dataclass(frozen=True)
class Store:
    """A lake on disk, or the same folder behind s3_meter.py."""

    url: str
    endpoint: str = ""

    @property
    def name(self) -> str:
        return "S3" if self.endpoint else "disk"

    @property
    def environment(self) -> dict[str, str]:
        # With no endpoint and keys, a client would look for credentials on the network.
        return os.environ | {
            "AWS_ENDPOINT": self.endpoint or "http://127.0.0.1:1",
            "AWS_ALLOW_HTTP": "true",
            "DPP_WORKER_SECRET": WORKER_SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "benchmark",
            "AWS_SECRET_ACCESS_KEY": "benchmark",
        }

    def take_counts(self) -> dict[str, int]:
        if not self.endpoint:
            return {}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.endpoint}/_meter") as reply:
            return dict(json.load(reply))


@contextmanager
def started(command: Sequence[str], environment: dict[str, str] | None = None) -> Iterator[str]:
    """Runs a server, and yields the URL that it prints first."""
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split()[-1]
        finally:
            server.kill()


@contextmanager
def s3(lake: Path, latency_ms: float = 30, fault_rate: float = 0) -> Iterator[Store]:
    meter = [sys.executable, str(ROOT / "benches/s3_meter.py"), str(lake), "--port=0"]
    with started([*meter, f"--latency-ms={latency_ms}", f"--fault-rate={fault_rate}"]) as url:
        yield Store("s3://lake", url)


@contextmanager
def two_workers(store: Store) -> Iterator[str]:
    command = [DPP, "worker", "--listen", "127.0.0.1:0"]
    with started(command, store.environment) as a, started(command, store.environment) as b:
        yield f"--workers={a},{b}"


@dataclass(frozen=True)
class Engine:
    name: str
    command: tuple[str, ...]

    def plus(self, *arguments: str, name: str = "") -> "Engine":
        return Engine(name or self.name, self.command + arguments)


OURS = Engine("dpp", (DPP, "--format=csv"))
PLANNER_RULES = ("reorder_joins", "share_subplans", "aggregate_early", "rank_early")
UNPLANNED = OURS.plus(*(f"-cSET dpp.{r} = false" for r in PLANNER_RULES), name="dpp, planner off")
STOCK = OURS.plus("--stock", name="stock")
STOCK_CACHED = STOCK.plus(
    *(
        f"-cSET datafusion.runtime.{cache}_cache_limit = '2G'"
        for cache in ("metadata", "list_files", "file_statistics")
    ),
    name="stock, 2 GiB caches",
)
DUCKDB = Engine(
    "DuckDB, default threads", (sys.executable, str(ROOT / "benches/peer.py"), "duckdb")
)
#: As its users set it for each store. On S3 a thread makes one request at a time.
TUNED_DUCKDB = {
    "disk": [Engine("DuckDB", ("env", f"PYTHONPATH={NEWEST_DUCKDB}", *DUCKDB.command))],
    "S3": [DUCKDB.plus(f"--threads={n}", name=f"DuckDB, {n} threads") for n in (64, 16)],
}
DELTALAKE = Engine("deltalake", (sys.executable, str(ROOT / "benches/peer.py"), "deltalake"))
POLARS = Engine("Polars", (sys.executable, str(ROOT / "benches/peer.py"), "polars"))
PACKAGE = Engine("dpp, from Python", (sys.executable, str(ROOT / "benches/peer.py"), "package"))


@dataclass
class Run:
    seconds: float
    rows: Rows
    #: The most memory, and the CPU time, that the process has used so far.
    peak_mib: float
    cpu_seconds: float
    counts: dict[str, int] = field(default_factory=dict)


def run_in_one_process(
    engine: Engine, store: Store, queries: Sequence[str], patience: float = 3600
) -> list[Run]:
    """The first run is cold. Each query arrives through a pipe, so counts can be told apart.

    The process is killed after `patience` seconds, which raises QueryFailed.
    """
    # One pipe more keeps the process alive while its memory is read.
    pipes = [os.pipe() for _ in range(len(queries) + 1)]
    with ExitStack() as stack:
        writers = [stack.enter_context(open(write, "w")) for _, write in pipes]
        output = stack.enter_context(tempfile.NamedTemporaryFile())
        answers = stack.enter_context(open(output.name, newline=""))
        store.take_counts()
        launched = time.perf_counter()
        process = subprocess.Popen(
            [*engine.command, f"--lake={store.url}", *(f"-f/dev/fd/{read}" for read, _ in pipes)],
            env=store.environment,
            pass_fds=[read for read, _ in pipes],
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        deadline = threading.Timer(patience, process.kill)
        deadline.start()
        stack.callback(deadline.cancel)
        for read, _ in pipes:
            os.close(read)
        assert process.stderr

        runs: list[Run] = []
        for query, writer in zip(queries, writers, strict=False):
            writer.write(query)
            writer.close()
            line = process.stderr.readline()
            report = REPORT.match(line)
            if not report:
                process.wait()
                raise QueryFailed(f"{engine.name}: {line}{process.stderr.read()}")
            # We pay for starting our process. The peers are not charged for starting Python.
            from_launch = not runs and engine.command[0] == DPP
            seconds = time.perf_counter() - launched if from_launch else float(report[1])
            rows = list(csv.reader(io.StringIO(answers.read())))[1:]
            runs.append(Run(seconds, rows, *usage(process.pid), store.take_counts()))
        return runs


def usage(pid: int) -> tuple[float, float]:
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert peak
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return int(peak[1]) / 1024, sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
