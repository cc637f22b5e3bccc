//! Random ranges of time, over directories that are derived from it, against the same rows in memory.

use datafusion::arrow::array::RecordBatch;
use rand::prelude::*;

use crate::support::Lake;
use crate::support::files::{batch_of, parquet, partitions};

/// The turn of the year, and nights in which clocks were set back or forward. St John's went back
/// from one minute past midnight into the day before.
const MOMENTS: [&str; 4] = [
    "2024-01-01T00:00:00Z",
    "2010-11-07T02:30:30Z",
    "2024-11-03T06:00:00Z",
    "2024-03-10T07:00:00Z",
];
const MINUTES: [i64; 11] = [-50_000, -1500, -300, -61, -20, 0, 1, 20, 61, 300, 1500];

/// The partition columns as SQL, and a template for their values without keys.
const LAYOUTS: [(&[(&str, &str)], &str); 5] = [
    (&[("dt", "CAST(t AS DATE)")], "{dt:%Y-%m-%d}"),
    (
        &[
            ("y", "date_part('year', t)"),
            ("m", "date_part('month', t)"),
            ("d", "date_part('day', t)"),
        ],
        "{y}/{m}/{d}",
    ),
    (
        &[("dt", "CAST(t AS DATE)"), ("h", "date_part('hour', t)")],
        "{dt:%Y/%m/%d}/{h}",
    ),
    (
        &[
            ("m", "date_part('month', t)"),
            ("y", "date_part('year', t)"),
        ],
        "{m}/{y}",
    ),
    (
        &[
            ("ym", "CAST(to_char(t, '%Y%m') AS INT)"),
            ("w", "date_part('dow', t)"),
        ],
        "{ym}/{w}",
    ),
];

async fn times(zone: &str, keys: &[(&str, &str)]) -> RecordBatch {
    let data_type = format!("Timestamp(ns{zone})");
    let moments = MOMENTS.join("', '");
    let keys: String = keys
        .iter()
        .map(|(name, sql)| format!(", {sql} AS {name}"))
        .collect();
    batch_of(&format!(
        "SELECT t {keys} FROM (
            SELECT arrow_cast(arrow_cast(CAST(CAST(moment AS TIMESTAMP) AS BIGINT) + minutes * 60000000000,
                'Timestamp(ns, \"UTC\")'), '{data_type}') AS t
            FROM (SELECT unnest(['{moments}']) AS moment), (SELECT unnest({MINUTES:?}) AS minutes)
            UNION ALL SELECT NULL)"
    ))
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn ranges_of_time_give_the_rows_of_an_unpartitioned_table() {
    let mut rng = StdRng::seed_from_u64(0);
    let zones = ["", ", \"America/St_Johns\"", ", \"America/New_York\""];
    let (mut read, mut stored) = (0, 0);
    for (zone, (keys, template)) in zones
        .iter()
        .flat_map(|zone| LAYOUTS.map(|layout| (zone, layout)))
    {
        let lake = Lake::new();
        let rows = times(zone, keys).await;
        let is_nested = template.contains("%Y/");
        let files = partitions(&rows, keys.len(), |key, value| {
            match (key, value.starts_with('_')) {
                ("dt", true) if is_nested => [value; 3].join("/"),
                ("dt", false) if is_nested => value.replace('-', "/"),
                _ => value.to_owned(),
            }
        });
        for (path, rows) in &files {
            lake.put_bytes(&format!("t{path}/f"), parquet(rows)).await;
        }
        let derived = Vec::from_iter(keys.iter().map(|(name, sql)| format!("{name} = {sql}")));
        let derived = derived.join(", ").replace('\'', "''");
        let options = format!(
            "OPTIONS ('dpp.path_template' '{template}', 'dpp.derived_partitions' '{derived}')"
        );
        lake.create("t", &options).await.unwrap();
        lake.reference.register_batch("t", rows.clone()).unwrap();
        let instants = rows.project(&[0]).unwrap();

        for _ in 0..12 {
            let start = rng.random_range(0..instants.num_rows() - 2);
            for ctx in [&lake.ctx, &lake.reference] {
                ctx.deregister_table("k").unwrap();
                ctx.register_batch("k", instants.slice(start, 3)).unwrap();
            }
            let sql = *[
                "SELECT t.t FROM t JOIN k ON t.t = k.t",
                "SELECT t.t FROM t JOIN k ON t.t IS NOT DISTINCT FROM k.t",
                "SELECT t.t FROM t JOIN k ON t.t BETWEEN k.t AND k.t + INTERVAL '25 minutes'",
                "SELECT t FROM t WHERE t >= (SELECT max(t) FROM k)",
                "SELECT t FROM t WHERE t < (SELECT max(t) FROM k) OR t IS NULL",
                "SELECT t FROM t WHERE t > (SELECT min(t) FROM k) AND t <= (SELECT max(t) FROM k)",
            ]
            .choose(&mut rng)
            .unwrap();
            read += lake.check(sql).await.0.reads.len();
            stored += files.len();
        }
    }
    assert!(read * 2 < stored, "{read} of {stored} files were read");
}
