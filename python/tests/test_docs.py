"""The examples in the manual."""

import doctest
import re

import pytest
from conftest import ROOT, run_python

import datafusion_dpp


@pytest.mark.parametrize("page", ["README.md", "docs/errors.md", "docs/python.md"])
def test_a_page_prints_what_its_comments_say(page, tmp_path):
    code = "".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    promised = re.findall(r"^ *print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert promised
    if page == "README.md":
        code = f"import os; os.chdir({str(tmp_path)!r})\n{code}"
    assert run_python(code).splitlines() == promised


def test_the_docstring(monkeypatch):
    monkeypatch.chdir(ROOT)
    outcome = doctest.testmod(datafusion_dpp)
    assert outcome.attempted > 0 and outcome.failed == 0


def test_the_page_for_those_who_come_from_elsewhere(monkeypatch):
    monkeypatch.chdir(ROOT)
    lake, page = datafusion_dpp.connect("data/lake"), (ROOT / "docs/migrating.md").read_text()
    examples = re.findall(r"^\|[^|]*\| `([^|]*)` \|(?: `(.*)` \|)?$", page, re.MULTILINE)
    assert len(examples) > 25
    for sql, promised in examples:
        found = lake.sql(sql).to_arrow()
        assert not promised or [str(value).lower() for value in found[0].to_pylist()] == [
            promised.lower()
        ], sql
