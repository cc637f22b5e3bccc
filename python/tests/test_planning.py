"""Joins with USING still prune, and planning keeps in proportion to a statement's length."""

import pytest

import datafusion_dpp


def only_value(lake, sql):
    return lake.sql(sql).to_arrow().column(0)[0].as_py()


@pytest.mark.parametrize(
    "join",
    [
        "sales JOIN days USING (day)",
        "days LEFT JOIN sales USING (day)",
        "sales NATURAL RIGHT JOIN days",
    ],
)
def test_a_join_without_on_prunes(join):
    result = datafusion_dpp.connect("data/lake").sql(
        f"SELECT day, amount FROM {join} WHERE holiday"
    )
    assert result.to_arrow().num_rows == 6
    assert result.pruning.directories_kept == 2


def test_thirty_ctes_that_each_read_the_last_twice():
    step = "c{1} AS (SELECT a.n + b.n AS n FROM c{0} a, c{0} b)"
    ctes = ", ".join(step.format(level, level + 1) for level in range(30))
    sql = f"WITH c0 AS (SELECT 1 AS n), {ctes} SELECT n FROM c30"
    assert only_value(datafusion_dpp.connect(), sql) == 2**30


def test_views_that_each_read_the_last_twice_are_refused():
    lake = datafusion_dpp.connect()
    lake.sql("CREATE VIEW v0 AS SELECT 1 AS n")
    with pytest.raises(datafusion_dpp.Error, match="Store one of them as a table"):
        for level in range(30):
            lake.sql(f"CREATE VIEW v{level + 1} AS FROM v{level} UNION ALL FROM v{level}")


def nested(form, depth):
    sql = "n"
    for _ in range(depth):
        sql = form.format(sql)
    return f"SELECT {sql} FROM (SELECT nullif(value, 0) AS n FROM range(1))"


def test_nested_coalesce_is_merged_or_refused():
    lake = datafusion_dpp.connect()
    assert only_value(lake, nested("coalesce({}, n, 7)", 40)) == 7
    assert only_value(lake, nested("coalesce({} + 1, 0)", 6)) == 5
    with pytest.raises(datafusion_dpp.Error, match="nests coalesce or BETWEEN"):
        lake.sql(nested("coalesce({} + 1, 0)", 20))


def test_nested_joins_with_using_plan_each_table_once():
    sql = "SELECT 1 AS k"
    for _ in range(20):
        sql = f"SELECT * FROM ({sql}) LEFT JOIN (SELECT 2 AS k) USING (k)"
    assert only_value(datafusion_dpp.connect(), sql) == 1


def test_a_filter_over_many_computed_steps_stays_small():
    step = "c{1} AS (SELECT CASE WHEN k > 0 THEN k ELSE -k END AS k FROM c{0})"
    ctes = ", ".join(step.format(level, level + 1) for level in range(20))
    sql = f"WITH c0 AS (SELECT value - 1 AS k FROM range(3)), {ctes} "
    sql += "SELECT count(*) FROM c20 WHERE k > 0"
    assert only_value(datafusion_dpp.connect(), sql) == 2


def test_a_star_that_replaces_a_partition_column_learns_the_others(tmp_path):
    for key in range(7):
        (tmp_path / f"t/p={key}").mkdir(parents=True)
        (tmp_path / f"t/p={key}/a.csv").write_text("id,coupon\n1,c\n" if key == 1 else "id\n0\n")
    rows = datafusion_dpp.connect(tmp_path).sql("SELECT * REPLACE (9 AS p) FROM t WHERE p = 1")
    assert rows.to_arrow().to_pylist() == [{"id": 1, "coupon": "c", "p": 9}]
