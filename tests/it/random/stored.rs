//! Tables without partitions, in small row groups and pages, with random kinds of statistics.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::SortColumn;
use datafusion::arrow::compute::{lexsort_to_indices, take_record_batch};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use rand::prelude::*;

use super::query::{Script, TABLES};
use super::tables::{random_rows, random_session};
use crate::support::Lake;
use crate::support::files::{batch_of, parquet_with};

/// Types that can be compared with each other, and values of which each type holds some.
const FAMILIES: [(&[&str], &[&str]); 8] = [
    (
        &[
            "Int8",
            "Int16",
            "Int32",
            "Int64",
            "UInt8",
            "UInt32",
            "UInt64",
            "Decimal128(20, 0)",
            "Dictionary(Int32, Int64)",
            "Float64",
        ],
        &[
            "-3000000000",
            "-128",
            "-1",
            "0",
            "2",
            "10",
            "127",
            "200",
            "3000000000",
            "9223372036854775807",
            "18446744073709551615",
        ],
    ),
    (
        &[
            "Decimal128(5, 2)",
            "Decimal128(12, 1)",
            "Decimal128(30, 4)",
            "Decimal256(50, 2)",
            "Int64",
            "Float64",
        ],
        &[
            "-700.25", "-1", "-0.04", "0", "0.04", "1", "1.5", "2.56", "99999999",
        ],
    ),
    (
        &["Float32", "Float64"],
        &["-inf", "-1.5", "-0.0", "0.0", "0.1", "2", "inf", "NaN"],
    ),
    (
        &[
            "Utf8",
            "LargeUtf8",
            "Utf8View",
            "Dictionary(Int32, Utf8)",
            "Binary",
            "BinaryView",
        ],
        &[
            "", " ", "A", "a", "abc", "abcd", "abcé", "z", "é", "ééé", "日本", "😀😀",
        ],
    ),
    (
        &[
            "Date32",
            "Date64",
            "Timestamp(s)",
            "Timestamp(ms)",
            "Timestamp(µs)",
            "Timestamp(ns)",
            "Timestamp(µs, \"+02:00\")",
            "Timestamp(ms, \"UTC\")",
        ],
        &[
            "1969-12-31T00:00:00",
            "1969-12-31T23:59:59.9995",
            "1970-01-01T00:00:00",
            "2024-03-04T00:00:00",
            "2024-03-04T00:00:00.0004",
            "2024-03-04T02:00:00",
            "2024-03-04T23:00:00",
            "2024-03-05T00:00:00",
        ],
    ),
    (
        &["Time32(s)", "Time32(ms)", "Time64(µs)", "Time64(ns)"],
        &[
            "00:00:00",
            "00:00:00.0005",
            "09:30:00",
            "09:30:00.5",
            "23:59:59",
        ],
    ),
    (&["Boolean"], &["true", "false"]),
    (&["FixedSizeBinary(2)", "Binary"], &["aa", "ab", "zz", "é"]),
];

/// The tables of the other random queries, and `facts` and `keys`, whose column `k` is of any type.
pub(super) async fn stored_lake(rng: &mut StdRng) -> (Lake, String) {
    let (lake, mut description) = random_session(rng);
    for (name, levels) in TABLES {
        let rows = random_rows(rng, levels, false);
        let by = *["q", "q", "p"].choose(rng).unwrap();
        let rows = sorted(&rows, by);
        #[cfg(feature = "delta")]
        if rng.random_bool(0.3) {
            description += &format!(", {name}: Delta");
            add_delta(&lake, name, rows, rng).await;
            continue;
        }
        add_parquet(&lake, name, rows, rng).await;
    }
    let (types, values) = FAMILIES.choose(rng).unwrap();
    let fact_type = types.choose(rng).unwrap();
    let key_type = *[fact_type, types.choose(rng).unwrap()].choose(rng).unwrap();
    description += &format!(", facts: {fact_type}, keys: {key_type}");
    for (name, data_type, len) in [("facts", fact_type, 30), ("keys", key_type, 6)] {
        let rows = (0..len).map(|v| match rng.random_bool(0.1) {
            true => format!("({v}, NULL)"),
            false => format!("({v}, '{}')", values.choose(rng).unwrap()),
        });
        let text = if data_type.contains("Binary") {
            "CAST(k AS BYTEA)"
        } else {
            "k"
        };
        let rows = batch_of(&format!(
            "SELECT v, arrow_try_cast({text}, '{data_type}') AS k FROM (VALUES {}) t(v, k)",
            Vec::from_iter(rows).join(", ")
        ))
        .await;
        let by = *["k", "k", "v"].choose(rng).unwrap();
        add_parquet(&lake, name, sorted(&rows, by), rng).await;
    }
    (lake, description)
}

pub(super) fn script(rng: &mut StdRng) -> Script {
    if rng.random_bool(0.4) {
        return super::query::script(rng);
    }
    let keys = format!(
        "(SELECT * FROM keys WHERE v < {}) d",
        rng.random_range(0..7)
    );
    let conditions = [
        "f.k = d.k",
        "f.k = d.k",
        "f.k = d.k",
        "(f.k IS NOT DISTINCT FROM d.k)",
        "f.k < d.k",
        "f.k >= d.k",
        "f.k = d.k AND f.v > d.v",
        "(f.k = d.k OR f.v = d.v)",
        "CAST(f.k AS VARCHAR) = CAST(d.k AS VARCHAR)",
        "TRY_CAST(f.k AS INT) = TRY_CAST(d.k AS INT)",
    ];
    let on = conditions[..if rng.random_bool(0.9) { 9 } else { 10 }]
        .choose(rng)
        .unwrap();
    let (not, kind) = (
        ["", "NOT"].choose(rng).unwrap(),
        ["INNER", "LEFT", "RIGHT", "FULL"].choose(rng).unwrap(),
    );
    let query = match rng.random_range(0..8) {
        0 => format!("SELECT v FROM facts f WHERE {not} EXISTS (SELECT 1 FROM {keys} WHERE {on})"),
        1 => format!("SELECT v FROM {keys} WHERE {not} EXISTS (SELECT 1 FROM facts f WHERE {on})"),
        2 => format!("SELECT v FROM {keys} WHERE k {not} IN (SELECT k FROM facts)"),
        3 => format!(
            "SELECT f.v, d.v FROM (SELECT k, count(*) AS v FROM facts GROUP BY k) f JOIN {keys} ON {on}"
        ),
        4 => {
            let list = Vec::from_iter((0..25).map(|_| rng.random_range(-60..30).to_string()));
            format!("SELECT v FROM facts WHERE v {not} IN ({})", list.join(", "))
        }
        5 => format!("SELECT f.v, d.v FROM facts f {kind} JOIN {keys} ON {on}"),
        _ => format!("SELECT f.v, d.v FROM {keys} JOIN facts f ON {on}"),
    };
    Script {
        views: vec![],
        query,
        parameter: None,
    }
}

fn sorted(rows: &RecordBatch, by: &str) -> RecordBatch {
    let by = SortColumn {
        values: Arc::clone(&rows[by]),
        options: None,
    };
    take_record_batch(rows, &lexsort_to_indices(&[by], None).unwrap()).unwrap()
}

/// `rows` in up to three runs. The first may be empty.
fn pieces(rows: &RecordBatch, rng: &mut StdRng) -> Vec<RecordBatch> {
    let len = rows.num_rows();
    let mut cuts = vec![rng.random_range(0..=len), rng.random_range(0..=len), len];
    cuts.sort_unstable();
    cuts.dedup();
    let starts = [0].into_iter().chain(cuts.clone());
    starts
        .zip(cuts)
        .map(|(start, end)| rows.slice(start, end - start))
        .collect()
}

async fn add_parquet(lake: &Lake, name: &str, rows: RecordBatch, rng: &mut StdRng) {
    use EnabledStatistics::{Chunk, None, Page};
    for (number, piece) in pieces(&rows, rng).iter().enumerate() {
        let (page, cut) = (
            rng.random_range(1..4),
            Some(*[1, 3, 64].choose(rng).unwrap()),
        );
        let layout = WriterProperties::builder()
            .set_max_row_group_row_count(Some(rng.random_range(1..8)))
            .set_data_page_row_count_limit(page)
            .set_write_batch_size(page)
            .set_statistics_enabled(*[None, Chunk, Page, Page].choose(rng).unwrap())
            .set_statistics_truncate_length(cut)
            .set_column_index_truncate_length(cut)
            .set_dictionary_enabled(rng.random())
            .set_bloom_filter_enabled(rng.random());
        lake.put_bytes(
            &format!("{name}/{number}.parquet"),
            parquet_with(piece, layout),
        )
        .await;
    }
    lake.create(name, "").await.unwrap();
    lake.reference.register_batch(name, rows).unwrap();
}

/// Some files lack statistics, and some have a deleted row, which still counts in their bounds.
#[cfg(feature = "delta")]
async fn add_delta(lake: &Lake, name: &str, rows: RecordBatch, rng: &mut StdRng) {
    use crate::support::delta_log::{DeltaLog, column, deleting, header, with_bounds};
    use datafusion::arrow::compute::concat_batches;
    use serde_json::json;

    let log = DeltaLog {
        store: lake.store.as_ref(),
        root: name,
    };
    let columns = ["a", "b", "p", "q"].map(|name| column(name, json!("long"), None));
    let mut actions = Vec::from(header(columns.into(), &[], &["deletionVectors"], json!({})));
    let mut live = vec![];
    for (number, piece) in pieces(&rows, rng).into_iter().enumerate() {
        let mut added = log
            .add(&format!("{number}.parquet"), json!({}), &piece)
            .await;
        if rng.random_bool(0.8) {
            added = with_bounds(&piece, added);
        }
        let len = piece.num_rows();
        if len > 0 && rng.random_bool(0.3) {
            let row = rng.random_range(0..len);
            added = deleting(&[row as u16], added);
            live.extend([piece.slice(0, row), piece.slice(row + 1, len - row - 1)]);
        } else {
            live.push(piece);
        }
        actions.push(added);
    }
    log.commit(0, actions).await;
    lake.create(name, "").await.unwrap();
    let live = concat_batches(&rows.schema(), &live).unwrap();
    lake.reference.register_batch(name, live).unwrap();
}
