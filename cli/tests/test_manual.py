"""The manual's commands, with local servers in place of its hosts."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from command import DPP, ROOT, environment
from servers import Aws, certificates, free_port, parquet

# The lines of catalogs need whole deployments, which `python/tests` has.
BLOCKS = [
    pytest.param(block, id=f"{page.stem}-{number}")
    for page in sorted(ROOT.glob("docs/*.md"))
    for number, block in enumerate(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    if "dpp " in block and page.stem != "catalogs"
]


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    shutil.copytree(ROOT / "data/lake", home / "data/lake")
    (home / "data/q6.sql").write_text("SELECT count(*) FROM sales")
    shutil.copytree(ROOT / "data/lake", home / "data/generated/sf1")
    (home / "job.sql").write_text("SELECT count(*) FROM 'data/lake/sales'")
    (home / "nightly.sql").write_text("SELECT $day, count(*) FROM sales")
    keys = "aws_access_key_id = a\naws_secret_access_key = b\n"
    (home / ".aws").mkdir()
    (home / ".aws/credentials").write_text(f"[default]\n{keys}[analytics]\n{keys}")
    certificates(home)
    with contextlib.ExitStack() as stack:
        aws = Aws(stack)
        aws.put("sales/p=1/f.parquet", parquet(v=[7]))
        aws.s3.create_bucket(Bucket="a-public-bucket", ACL="public-read")
        public = {"Bucket": "a-public-bucket", "ACL": "public-read"}
        aws.s3.put_object(Key="events/f.parquet", Body=parquet(v=[7]), **public)
        yield home, aws.url


@pytest.mark.parametrize("block", BLOCKS)
def test_a_block_runs(block, place):
    home, store = place
    first, second = (f"127.0.0.1:{free_port()}" for _ in range(2))
    for name, own in {
        r"dpp \[.*\n": "",
        r"--scale 1 --out .*": "--scale 1 --out made --tables reason",
        r"(127.0.0.1|0.0.0.0|\ba|\bb):50051": first,
        "127.0.0.1:50052": second,
        r"SECRET=…": "SECRET=a-secret-of-the-cluster",
        "host.pem": "cert.pem",
        "host.key": "key.pem",
        "http://127.0.0.1:9000": store,
        # A worker prints a line once it listens.
        r"(?m)^(dpp worker .*?)( &)?$": r"read -r < <(\1 2>&1 | { head -1; cat >/dev/null; })",
    }.items():
        block = re.sub(name, own, block)
    path = f"{Path(DPP).parent}:{os.environ['PATH']}"
    variables = environment(home, PATH=path, AWS_ENDPOINT_URL=store)
    shell = ["bash", "-ec", block]
    with subprocess.Popen(shell, cwd=home, env=variables, start_new_session=True) as process:
        try:
            assert process.wait(timeout=300) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
