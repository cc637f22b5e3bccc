"""Threads, Ctrl-C and fork."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import ENDLESS, rows, run_python


def test_threads_share_a_connection_and_a_result(lake):
    shared = lake.sql("SELECT sum(qty) FROM items")

    def work(n):
        return rows(lake.sql("SELECT qty FROM items WHERE id = $1", [n])) + rows(shared)

    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(work, range(10))) == [[(n,), (45,)] for n in range(10)]


def test_ctrl_c_from_another_thread_stops_a_query_and_its_work():
    """That thread can only run if the query has released the GIL."""
    code = """
import os, signal, sys, threading, time, datafusion_dpp
signal.signal(signal.SIGINT, signal.default_int_handler)
lake = datafusion_dpp.connect()
endless = lake.sql(sys.argv[1])
threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    endless.to_arrow()
except KeyboardInterrupt:
    print("cancelled")
while True:
    busy = time.process_time()
    time.sleep(0.5)
    if time.process_time() - busy < 0.02:
        break
print(lake.sql("SELECT 1 AS v").to_arrow().to_pylist())
"""
    assert run_python(code, ENDLESS) == "cancelled\n[{'v': 1}]\n"


def test_a_forked_child_works_or_raises(folder):
    code = """
import gc, os, sys, datafusion_dpp

def in_a_child(*actions):
    if os.fork() == 0:
        for action in actions:
            try:
                print(action())
            except datafusion_dpp.Error as error:
                print("spawn" in str(error))
        sys.exit()
    assert os.wait()[1] == 0

def count():
    return datafusion_dpp.connect(sys.argv[1]).sql("SELECT * FROM items").to_arrow().num_rows

in_a_child(count)
lake = datafusion_dpp.connect(sys.argv[1])
result = lake.sql("SELECT * FROM items")
reader = result.batches()
in_a_child(count, result.to_arrow, lambda: lake.sql("SELECT 1"), lambda: result.pruning)
print(reader.read_all().num_rows)
"""
    assert run_python(code, folder).split() == ["10", "True", "True", "True", "True", "10"]


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_undoes_a_write_before_the_process_ends(tmp_path, name):
    code = """
import glob, os, signal, sys, threading, datafusion_dpp
signal.signal(signal.SIGINT, signal.default_int_handler)

def interrupt():
    while not glob.glob(sys.argv[1] + "/t/p=*/.part-*"):
        pass
    os.kill(os.getpid(), getattr(signal, sys.argv[2]))

lake = datafusion_dpp.connect(sys.argv[1])
lake.sql("SET datafusion.execution.soft_max_rows_per_output_file = 1")
threading.Thread(target=interrupt, daemon=True).start()
lake.sql("INSERT OVERWRITE t SELECT value, 1 FROM range(1000000000000)")
"""
    old = tmp_path / "t/p=1/old.csv"
    old.parent.mkdir(parents=True)
    old.write_text("v\n1\n")
    done = subprocess.run([sys.executable, "-c", code, tmp_path, name], timeout=120, check=False)
    assert done.returncode == -getattr(signal, name)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [old]
