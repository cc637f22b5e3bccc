//! The cases of `shapes.toml`, and their tables.

use std::collections::BTreeMap;

use datafusion::arrow::array::RecordBatch;

use super::files::batch_of;

#[derive(Debug, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    pub(crate) sql: String,
    pub(crate) reads: Option<usize>,
    #[serde(default)]
    pub(crate) set: Vec<String>,
}

pub(crate) fn cases() -> BTreeMap<String, Case> {
    toml::from_str(include_str!("../../../data/fixtures/shapes.toml")).unwrap()
}

const FACT: &str = "SELECT p * 10 + v AS id, v, p FROM range(1, 41) a(p), range(1, 4) b(v)";
const REGIONS: &str = "['north', 'south east', 'a/b', 'São Paulo', 'x=1',
    'A', 'B', 'C', 'D', 'E', 'F', 'G', 'H', 'I', 'J']";

/// Each table's name, rows, and number of partition levels.
pub(crate) async fn tables() -> Vec<(&'static str, RecordBatch, usize)> {
    let with_null = "SELECT coalesce(p, 0) * 10 + v AS id, v, p
        FROM (SELECT nullif(n, 0) AS p FROM range(0, 11) a(n)), range(1, 4) b(v)";
    let months = "SELECT y + m AS v, y, m FROM range(2020, 2024) a(y), range(1, 13) b(m)";
    let days = "SELECT v, DATE '2024-01-01' + (v - 1) AS dt FROM range(1, 61) a(v)";
    let regions = format!("SELECT v, {REGIONS}[v + 1] AS region FROM range(0, 15) a(v)");
    let dimension = format!(
        "SELECT k, coalesce(k % 10, 99) AS grp, (k - 1) / 7 AS week, CAST(k AS VARCHAR) AS code,
            DATE '2024-01-01' + (k - 1) AS day, 2020 + k % 4 AS y, 1 + k % 12 AS m,
            {REGIONS}[k % 5 + 1] AS region
        FROM (SELECT nullif(n, 0) AS k FROM range(0, 41) a(n))"
    );
    let mut tables = vec![];
    for (name, sql, levels) in [
        ("f", FACT, 1),
        ("f2", FACT, 1),
        ("fn", with_null, 1),
        ("g", months, 2),
        ("e", days, 1),
        ("s", &regions, 1),
        ("d", &dimension, 0),
    ] {
        tables.push((name, batch_of(sql).await, levels));
    }
    tables
}
