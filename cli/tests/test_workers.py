"""Who may call a worker, and over what."""

import contextlib
import json
import socket
import socketserver
import stat
import threading

import pytest
from command import Command
from servers import certificates, free_port, parquet

SECRET = "a-secret-of-the-cluster"
#: The grouping makes the workers read from each other.
QUERY = [
    "-cSET distributed.file_scan_config_bytes_per_partition = 1",
    "-cSET datafusion.execution.target_partitions = 2",
    "-cSELECT count(*), sum(n) FROM (SELECT v % 3, count(*) AS n FROM './t' GROUP BY 1)",
]


@pytest.fixture
def dpp(tmp_path):
    for n in range(8):
        (tmp_path / f"t/p={n}").mkdir(parents=True)
        (tmp_path / f"t/p={n}/f.parquet").write_bytes(parquet(v=[n]))
    return Command(tmp_path)


@contextlib.contextmanager
def workers(dpp, *flags):
    with contextlib.ExitStack() as stack:
        started = [
            stack.enter_context(dpp.start("worker", "--listen=127.0.0.1:0", *flags))
            for _ in range(2)
        ]
        for worker in started:
            stack.callback(worker.kill)
        yield "--workers=" + ",".join(worker.stderr.readline().split()[-1] for worker in started)


def test_one_user_needs_no_set_up_and_another_is_refused(dpp):
    with workers(dpp) as cluster:
        assert dpp.rows(cluster, *QUERY) == ["3,8"]
        assert stat.S_IMODE((dpp.home / ".dpp_worker_secret").stat().st_mode) == 0o600
        (dpp.home / "other").mkdir()
        dpp.variables = {"HOME": dpp.home / "other"}
        assert "another secret" in dpp.error(cluster, *QUERY)


def test_the_secret_comes_from_a_variable_or_a_private_file(dpp):
    (file := dpp.home / "secret").write_text(f"{SECRET}\n")
    file.chmod(0o644)
    assert "chmod 600" in dpp.error("worker", "--secret-file", file)
    file.chmod(0o600)
    with workers(dpp, "--secret-file", file) as cluster:
        for dpp.variables in {"DPP_WORKER_SECRET": SECRET}, {"DPP_WORKER_SECRET_FILE": file}:
            assert dpp.rows(cluster, *QUERY) == ["3,8"]
        assert SECRET not in dpp.run(cluster, "-cSHOW ALL", f"-cEXPLAIN ANALYZE {QUERY[-1][2:]}")[0]
    dpp.variables = {"DPP_WORKER_SECRET": ""}
    assert "at least 16" in dpp.error("worker")


def test_tls_with_the_user_s_certificates(dpp):
    certificates(dpp.home)
    (dpp.home / "other").mkdir()
    certificates(dpp.home / "other")
    with workers(dpp, "--tls-cert=cert.pem", "--tls-key=key.pem", "--tls-ca=ca.pem") as cluster:
        assert cluster.count("https://") == 2
        assert dpp.rows(cluster.replace("https://", ""), "--tls-ca=ca.pem", *QUERY) == ["3,8"]
        assert "certificate" in dpp.error(cluster, "--tls-ca=other/ca.pem", *QUERY)
        assert "use https" in dpp.error(cluster.replace("https", "http"), *QUERY, status=75)
    assert "not valid" in dpp.error("worker", "--tls-cert=cert.pem", "--tls-key=other/key.pem")


def test_the_network_needs_tls_or_trust(dpp):
    # The port is taken on loopback, so nothing ever listens beyond it.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        everywhere = f"--listen=0.0.0.0:{taken.getsockname()[1]}"
        assert "--trusted-network" in dpp.error("worker", everywhere)
        assert "Cannot listen" in dpp.error("worker", everywhere, "--trusted-network")
    # Without a statement, no worker is called.
    assert "--trusted-network" in dpp.error("--workers=worker.invalid:1", script="")
    dpp.run("--workers=worker.invalid:1", "--trusted-network", script="")


def test_a_worker_that_is_down_is_worth_a_retry(dpp):
    errors = dpp.error(
        f"--workers=127.0.0.1:{free_port()},127.0.0.1:{free_port()}",
        "--summary=json",
        *QUERY,
        status=75,
    )
    assert json.loads(errors)["transient"]


def test_a_stranger_at_a_worker_s_port_gets_neither_secret_nor_plan(dpp):
    class Stranger(socketserver.BaseRequestHandler):
        def handle(self):
            heard.append(self.request.recv(65536))
            self.request.sendall(bytes(32))
            heard.append(self.request.recv(65536))

    heard, dpp.variables = [], {"DPP_WORKER_SECRET": SECRET}
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Stranger) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = ",".join(f"{host}:{server.server_address[1]}" for host in ("127.0.0.1", "localhost"))
        assert "no worker" in dpp.error(f"--workers={urls}", *QUERY)
        server.shutdown()
    assert heard and all(len(text) <= 24 and b"secret" not in text for text in heard)


def test_other_engines_functions_and_subqueries_run_on_workers(dpp):
    sql = """SELECT count_if(regexp_extract(to_json({'v': v}), '\\d') > '3'), max(sha1(filename)),
        sum(date_diff('day', DATE '2024-01-01', date_add('day', v, DATE '2024-01-01'))),
        sum(len(filter([v, 1], e -> e > 1))), sum(CAST(to_json([v]) ->> 0 AS INT)),
        sum((SELECT v FROM './t' b WHERE b.p = a.v + 1)) FROM './t' a GROUP BY v % 2 ORDER BY ALL"""
    alone = dpp.rows("-c", sql)
    assert sorted(row.split(",")[2:] for row in alone) == [
        ["12", "3", "12", "16"],
        ["16", "3", "16", "12"],
    ]
    with workers(dpp) as cluster:
        assert dpp.rows(cluster, *QUERY[:2], "-c", sql) == alone
        assert "Stage 1" in dpp.run(cluster, *QUERY[:2], "-c", f"EXPLAIN ANALYZE {sql}")[0]
