//! Random tables whose files disagree, and hold NaN and times far from today, and queries of them.
//!
//! `t` has `id`, a float `x`, an integer `n` of 32 or 64 bits, a struct `s` whose members vary, and in
//! some files `extra`. `e` has a time `seen`, as INT96 in some files. Both are partitioned by `p`.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, StructArray, TimestampMicrosecondArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::datasource::MemTable;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use rand::prelude::*;

use crate::support::Lake;
use crate::support::files::parquet;
use crate::support::footers::int96_file;

/// 0001-01-01, 1600-01-01, two times in 2024, and 9999-12-31, in microseconds.
const TIMES: [i64; 5] = [
    -62_135_596_800_000_000,
    -11_676_096_000_000_000,
    1_709_251_200_000_000,
    1_709_283_600_000_001,
    253_402_214_400_000_000,
];

pub(super) async fn drifting_lake(rng: &mut StdRng) -> Lake {
    let (lake, mut of_t, mut of_e) = (Lake::new(), vec![], vec![]);
    for p in 0..rng.random_range(2..9) {
        let len = rng.random_range(1..5);
        let key = ("p", Arc::new(Int64Array::from(vec![p; len])) as ArrayRef);
        let (stored, whole) = columns_of_t(rng, p, len);
        let stored = batch(stored);
        let groups = WriterProperties::builder().set_max_row_group_row_count(Some(2));
        let mut writer =
            ArrowWriter::try_new(vec![], stored.schema(), Some(groups.build())).unwrap();
        writer.write(&stored).unwrap();
        lake.put_bytes(&format!("t/p={p}/f"), writer.into_inner().unwrap())
            .await;
        of_t.push(batch([whole, vec![key.clone()]].concat()));

        let times = Vec::from_iter((0..len).map(|_| *TIMES.choose(rng).unwrap()));
        let seen = (
            "seen",
            Arc::new(TimestampMicrosecondArray::from(times.clone())) as ArrayRef,
        );
        let file = match rng.random_bool(0.5) {
            true => int96_file(&times, false),
            false => parquet(&batch(vec![seen.clone()])),
        };
        lake.put_bytes(&format!("e/p={p}/f"), file).await;
        of_e.push(batch(vec![seen, key]));
    }
    for (name, batches) in [("t", of_t), ("e", of_e)] {
        lake.create(name, "").await.unwrap();
        let table = MemTable::try_new(batches[0].schema(), vec![batches]).unwrap();
        lake.reference
            .register_table(name, Arc::new(table))
            .unwrap();
    }
    lake
}

type Columns = Vec<(&'static str, ArrayRef)>;

fn batch(columns: Columns) -> RecordBatch {
    let columns = columns
        .into_iter()
        .map(|(name, values)| (name, values, true));
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

/// One file's columns as it stores them, and in the types that hold every file's.
fn columns_of_t(rng: &mut StdRng, p: i64, len: usize) -> (Columns, Columns) {
    let [is_wide, has_fractions, has_member, has_extra] =
        [0.3; 4].map(|odds| rng.random_bool(odds));
    let mut floats = |choices: &[f64]| -> ArrayRef {
        let value = |_| rng.random_bool(0.9).then(|| *choices.choose(rng).unwrap());
        Arc::new(Float64Array::from_iter((0..len).map(value)))
    };
    let to = |values: &ArrayRef, data_type| cast(values, &data_type).unwrap();
    let id: ArrayRef = Arc::new(Int64Array::from_iter_values(10 * p..10 * p + len as i64));
    let x = floats(&[-1.0, 1.0, 2.0, 3.0, 99.0, f64::NAN, -f64::NAN]);
    let n = to(
        &floats(&[1.0, 2.0, if is_wide { 5e9 } else { 3.0 }]),
        DataType::Int64,
    );
    let qty = floats(&[1.0, 2.0, if has_fractions { 1.5 } else { 3.0 }]);
    let extra = to(&floats(&[7.0, 8.0]), DataType::Int64);

    let stored_qty = to(
        &qty,
        if has_fractions {
            DataType::Float64
        } else {
            DataType::Int64
        },
    );
    let members = has_member.then(|| ("gift", Arc::clone(&id))).into_iter();
    let struct_of = |members| Arc::new(StructArray::from(batch(members))) as ArrayRef;
    let mut stored = vec![
        ("id", Arc::clone(&id)),
        ("x", Arc::clone(&x)),
        (
            "n",
            to(
                &n,
                if is_wide {
                    DataType::Int64
                } else {
                    DataType::Int32
                },
            ),
        ),
        (
            "s",
            struct_of(members.chain([("qty", stored_qty)]).collect()),
        ),
    ];
    stored.extend(has_extra.then(|| ("extra", Arc::clone(&extra))));
    let extra = if has_extra {
        extra
    } else {
        Arc::new(Int64Array::new_null(len))
    };
    let s = struct_of(vec![("qty", qty)]);
    (
        stored,
        vec![("id", id), ("x", x), ("n", n), ("s", s), ("extra", extra)],
    )
}

/// A query, and one that means the same to the reference, which cannot compare times of two units.
pub(super) fn query(rng: &mut StdRng) -> (String, String) {
    let mut pick = |choices: &[&'static str]| *choices.choose(rng).unwrap();
    let (sign, order) = (
        pick(&["=", "<", ">", "<=", ">=", "<>"]),
        pick(&["", "DESC", "NULLS FIRST"]),
    );
    let (value, limit) = (
        pick(&["x", "x", "n", "CAST(s['qty'] AS DOUBLE)"]),
        pick(&["1", "2", "3"]),
    );
    let constant = pick(&["1", "2", "1.7", "50", "3000000000", "CAST('NaN' AS DOUBLE)"]);
    let filter = match pick(&["one", "one", "two", "partition", "none"]) {
        "one" => format!("{value} {sign} {constant}"),
        "two" => format!("{value} BETWEEN 1 AND {constant}"),
        "partition" => format!("p {sign} {limit}"),
        _ => "true".to_owned(),
    };
    let sql = match pick(&[
        "star", "filter", "extremes", "top", "union", "union", "join", "time",
    ]) {
        "star" => format!("SELECT * EXCLUDE (s) FROM t WHERE {filter}"),
        "filter" => format!("SELECT id FROM t WHERE {filter}"),
        "extremes" => format!(
            "SELECT {}({value}) AS v FROM t WHERE {filter}",
            pick(&["min", "max"])
        ),
        "top" => {
            format!("SELECT id FROM t WHERE {filter} ORDER BY {value} {order}, id LIMIT {limit}")
        }
        "union" => format!(
            "SELECT * FROM (SELECT p, id, 1 AS side FROM t WHERE {filter} UNION ALL SELECT p, id, 2 FROM t) ORDER BY {} LIMIT {limit}",
            pick(&[
                "side DESC, p DESC, id",
                "side, id DESC",
                "p, side, id",
                "p DESC, id, side"
            ])
        ),
        "join" => format!(
            "SELECT t.id, k FROM t JOIN (SELECT id AS k, {value} AS w FROM t WHERE {filter}) ON {value} = w"
        ),
        _ => {
            let (day, kind) = (
                pick(&["0001-01-01", "2024-03-01", "9999-12-31"]),
                pick(&["DATE", "TIMESTAMP"]),
            );
            let sql = |time| {
                format!(
                    "SELECT seen, p FROM e WHERE seen {sign} {time} ORDER BY seen {order}, p LIMIT 4"
                )
            };
            return (
                sql(format!("{kind} '{day}'")),
                sql(format!("arrow_cast('{day}', 'Timestamp(µs)')")),
            );
        }
    };
    (sql.clone(), sql)
}

/// Each row's values by name, without NULLs, since a table knows only the columns that it has met.
pub(super) fn named_values(batches: &[RecordBatch]) -> Vec<String> {
    let row = |batch: &RecordBatch, row| {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let cells = columns.filter(|(_, values)| values.is_valid(row));
        let cells = cells.map(|(f, values)| {
            format!(
                "{}={}",
                f.name(),
                array_value_to_string(values, row).unwrap()
            )
        });
        Vec::from_iter(cells).join(" ")
    };
    let rows = batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |at| row(batch, at)));
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows
}
