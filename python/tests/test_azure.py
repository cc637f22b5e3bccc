"""Azure's store, as Azurite imitates it. `.ci/run` installs that."""

import base64
import os
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from azure.storage.blob import BlobServiceClient
from conftest import rows
from servers import free_port, parquet, wait_for_port

import datafusion_dpp

KEY = base64.b64encode(b"the key of the test account").decode()


@pytest.fixture(scope="module")
def endpoint():
    port = free_port()
    flags = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    command = ["azurite-blob", "--blobHost=127.0.0.1", f"--blobPort={port}", *flags]
    with subprocess.Popen(command, env=os.environ | {"AZURITE_ACCOUNTS": f"tests:{KEY}"}) as server:
        try:
            wait_for_port(port)
            yield f"http://127.0.0.1:{port}/tests"
        finally:
            server.kill()


@pytest.fixture
def container(endpoint):
    made = BlobServiceClient(
        endpoint, {"account_name": "tests", "account_key": KEY}
    ).create_container(uuid.uuid4().hex)
    options = {
        "azure_endpoint": endpoint,
        "account_name": "tests",
        "account_key": KEY,
        "allow_http": True,
    }
    made.address = f"abfss://{made.container_name}@tests.dfs.core.windows.net"
    made.connect = lambda lake=made.address: datafusion_dpp.connect(lake, storage_options=options)
    return made


def test_a_join_prunes_under_either_kind_of_url(container):
    for p in range(5):
        container.upload_blob(f"t/p={p}/f.parquet", parquet(v=[p * 10]))
    for url in container.address, f"az://{container.container_name}":
        lake = container.connect(url)
        lake.register("wanted", pa.table({"k": [3]}))
        result = lake.sql("SELECT v FROM t JOIN wanted ON p = k")
        assert rows(result) == [(30,)] and result.pruning.directories_kept == 1


def test_a_level_of_more_than_one_page(container):
    content = parquet(v=[1])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda p: container.upload_blob(f"t/p={p}/f.parquet", content), range(5100)))
    lake = container.connect()
    result = lake.sql("SELECT sum(v), max(p) FROM t WHERE p % 1000 = 999")
    assert rows(result) == [(5, 4999)] and result.pruning.directories_seen == 5100
    assert rows(lake.sql("SELECT count(*) FROM partitions('t')")) == [(5100,)]


def test_overwrites_and_deletes_commit_whole(container):
    for p in 1, 2:
        container.upload_blob(f"t/p={p}/f.parquet", parquet(v=[0, 0]))

    def overwrite(v):
        try:
            container.connect().sql(f"INSERT OVERWRITE t VALUES ({v}, 1), ({v}, 1)")
        except datafusion_dpp.WriteConflictError:
            return None
        return v

    assert overwrite(1) == 1
    with ThreadPoolExecutor(4) as pool:
        winners = set(pool.map(overwrite, range(2, 6))) - {None}
    lake = container.connect()
    [(v, count)] = rows(lake.sql("SELECT v, count(*) FROM t WHERE p = 1 GROUP BY v"))
    assert v in (winners or {1}) and count == 2
    lake.sql("INSERT INTO t VALUES (9, 2)")
    lake.sql("DELETE FROM t WHERE v = 0")
    assert rows(lake.sql("SELECT v FROM t WHERE p = 2")) == [(9,)]
