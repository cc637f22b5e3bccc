"""DB-API 2.0, and a file of statements to run first."""

import datetime

import pandas as pd
import pytest
from conftest import rows

import datafusion_dpp as dpp


def test_a_cursor_gives_rows_in_pieces(lake):
    cursor = lake.cursor()
    assert cursor.description is None
    cursor.execute("SELECT city, qty FROM shops WHERE qty < ? AND city <> ? ORDER BY 2", (5, "c1"))
    assert [column[0] for column in cursor.description] == ["city", "qty"]
    assert [column[1] for column in cursor.description] == [dpp.STRING, dpp.NUMBER]
    assert cursor.description[0][1] != dpp.NUMBER
    assert cursor.fetchone() == ("c0", 0)
    assert cursor.fetchmany(2) == [("c2", 2), ("c3", 3)]
    assert cursor.fetchall() == [("c4", 4)]
    assert (cursor.fetchone(), cursor.rowcount) == (None, -1)
    day = dpp.Date(2024, 3, 1)
    assert list(lake.execute("SELECT :d, '?', $d + 1", {"d": day})) == [
        (day, "?", datetime.date(2024, 3, 2))
    ]


@pytest.mark.filterwarnings("ignore:pandas only supports")
def test_pandas_reads_through_it(lake):
    sql = "SELECT qty FROM shops WHERE qty >= ? ORDER BY 1"
    assert pd.read_sql(sql, lake, params=[8]).to_dict("list") == {"qty": [8, 9]}
    assert [len(piece) for piece in pd.read_sql(sql, lake, params=[5], chunksize=3)] == [3, 2]


def test_a_write_counts_its_rows_and_is_never_rolled_back_in_silence(lake):
    cursor = lake.execute("CREATE TABLE t (a INT)")
    assert cursor.description is None
    lake.rollback()
    assert cursor.executemany("INSERT INTO t VALUES (?)", [(1,), (2,)]).rowcount == 2
    with pytest.raises(dpp.ProgrammingError):
        cursor.fetchall()
    with pytest.raises(dpp.NotSupportedError):
        lake.rollback()
    assert cursor.execute("SELECT sum(a) FROM t").fetchall() == [(3,)]


def test_what_is_closed_or_wrong_raises_the_standard_errors():
    with dpp.connect() as lake:
        cursor = lake.cursor()
        for sql in ["SELEC 1", "SELECT nothing", "SELECT * FROM nowhere"]:
            with pytest.raises(dpp.ProgrammingError):
                cursor.execute(sql)
    for use in [lake.cursor, lake.commit, lambda: cursor.execute("SELECT 1")]:
        with pytest.raises(dpp.InterfaceError):
            use()


def test_definitions_are_loaded_only_when_asked_for(folder):
    init = folder / "init.sql"
    init.write_text("CREATE VIEW few AS SELECT qty FROM shops WHERE qty < 2;\nSELECT 1;")
    assert rows(dpp.connect(folder, init=init).sql("FROM few")) == [(0,), (1,)]
    with pytest.raises(dpp.TableNotFoundError):
        dpp.connect(folder).sql("FROM few")
    init.write_text("SELECT 1;\nSELECT nothing")
    with pytest.raises(dpp.Error, match=r"init\.sql, line 2"):
        dpp.connect(folder, init=init)
