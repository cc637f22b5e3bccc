"""The examples in the manual."""

import doctest
import re

import pytest
from conftest import ROOT, run_python

import datafusion_dpp


@pytest.mark.parametrize("page", ["README.md", "docs/errors.md", "docs/python.md"])
def test_a_page_prints_what_its_comments_say(page):
    code = "".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    promised = re.findall(r"^ *print\(.*\)  # (.*)$", code, re.MULTILINE)
    assert promised
    assert run_python(code).splitlines() == promised


def test_the_docstring(monkeypatch):
    monkeypatch.chdir(ROOT)
    outcome = doctest.testmod(datafusion_dpp)
    assert outcome.attempted > 0 and outcome.failed == 0
