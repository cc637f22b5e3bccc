"""Runs `dpp`, which `cargo test` builds."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DPP = str(Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug/dpp")
LAKE = f"--lake={ROOT}/data/lake"


def environment(home, **variables):
    """No login of the user's counts, and no request can leave for AWS or its metadata service."""
    kept = {
        k: v
        for k, v in os.environ.items()
        if not k.upper().startswith(("AWS_", "AZURE_", "GOOGLE_", "DPP_"))
    }
    safe = {
        "HOME": home,
        "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    return {
        name: str(value) for name, value in (kept | safe | variables).items() if value is not None
    }


class Command:
    def __init__(self, home):
        self.home, self.variables, self.prefix = home, {}, []

    def start(self, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        command = [*self.prefix, DPP, *map(str, arguments)]
        return subprocess.Popen(
            command, env=environment(self.home, **self.variables), cwd=self.home, **options
        )

    def run(self, *arguments, status=0, script=None):
        with self.start(*arguments, stdin=subprocess.PIPE) as process:
            try:
                out, errors = process.communicate(script, timeout=300)
            finally:
                process.kill()
        assert process.returncode == status, errors
        return out, errors

    def rows(self, *arguments, **options):
        return self.run("--format=csv", *arguments, **options)[0].splitlines()[1:]

    def error(self, *arguments, status=1, **options):
        return self.run(*arguments, status=status, **options)[1]
