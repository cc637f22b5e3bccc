import contextlib
import datetime
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from servers import Aws

import datafusion_dpp

ROOT = Path(__file__).resolve().parents[2]
DAYS = [datetime.date(2024, 3, day) for day in range(1, 11)]
ENDLESS = "SELECT sum(value % 7) FROM range(1000000000000000)"


def write(file, **columns):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), file)


def rows(result):
    return sorted((tuple(row.values()) for row in result.to_arrow().to_pylist()), key=repr)


def run_python(code, *arguments):
    """For what would disturb the tests' own process."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def no_real_store(monkeypatch):
    """Without an endpoint and keys, an S3 client would look for credentials on the network."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key-of-the-environment")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret-of-the-environment")


@pytest.fixture
def folder(tmp_path):
    """Three tables of ten partitions each."""
    for n, day in enumerate(DAYS):
        write(tmp_path / f"sales/day={day}/f.parquet", qty=[n, 100 + n])
        write(tmp_path / f"shops/city=c{n}/f.parquet", qty=[n])
        write(tmp_path / f"items/id={n}/f.parquet", qty=[n])
    return tmp_path


@pytest.fixture
def lake(folder):
    return datafusion_dpp.connect(folder)


@pytest.fixture
def s3(folder):
    """The options for `folder` as s3://lake."""
    meter = [sys.executable, ROOT / "benches/s3_meter.py", folder, "--port=0", "--latency-ms=0"]
    with subprocess.Popen(meter, stdout=subprocess.PIPE, text=True) as server:
        yield {
            "aws_endpoint": server.stdout.readline().split()[-1],
            "aws_allow_http": True,
            "AWS_ACCESS_KEY_ID": "the-access-key",
            "aws_secret_access_key": "the/secret+key",
        }
        server.kill()


@pytest.fixture
def aws():
    with contextlib.ExitStack() as stack:
        yield Aws(stack)
