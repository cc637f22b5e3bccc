"""For a long run: DPP_STATEMENTS=50000 pytest -s python/tests/test_second_opinion.py"""

import os

from second_opinion.run import compare


def test_random_statements_agree_with_duckdb(tmp_path):
    first = int(os.environ.get("DPP_FIRST_STATEMENT", 0))
    report = compare(tmp_path, range(first, first + int(os.environ.get("DPP_STATEMENTS", 800))))
    print(report)
    assert not report.differences
    assert report.compared["all"] >= 0.9 * report.drawn["all"]
    assert [kind for kind, count in report.drawn.items() if report.compared[kind] < count / 2] == []
