//! Tables as other programs wrote them, from `layouts.tar.gz`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::prelude::SessionContext;
use serde_json::{Map, Value};

use crate::support::files::sorted_rows;
use crate::support::{Lake, rows, try_rows};

#[derive(serde::Deserialize)]
struct Expected {
    schema: Map<String, Value>,
    partition_by: Vec<String>,
    rows: Vec<Map<String, Value>>,
}

/// Layouts that are ambiguous or damaged, and what the error must name.
const MAY_FAIL: [(&str, &str); 5] = [
    ("depth_deep", "PARTITIONED BY"),
    ("depth_root_file", "PARTITIONED BY"),
    ("depth_shallow", "PARTITIONED BY"),
    ("key_order_swapped", "PARTITIONED BY"),
    ("truncated_file", "Cannot read"),
];

fn sql_type(name: &Value) -> &str {
    match name.as_str().unwrap() {
        "int64" => "BIGINT",
        "int32" => "INT",
        "string" => "VARCHAR",
        "bool" => "BOOLEAN",
        "float64" => "DOUBLE",
        other => other,
    }
}

struct Check {
    ctx: SessionContext,
    case: String,
    table: String,
    expected: Expected,
}

impl Check {
    fn columns(&self) -> String {
        let names: Vec<_> = self
            .expected
            .schema
            .keys()
            .map(|name| format!("\"{name}\""))
            .collect();
        names.join(", ")
    }

    /// The expected rows, in the types of `schema`.
    fn expected_as(&self, schema: &Schema) -> RecordBatch {
        let column = |name: &String| -> (String, ArrayRef) {
            let texts = self.expected.rows.iter().map(|row| match row.get(name) {
                None | Some(Value::Null) => None,
                Some(Value::String(text)) => Some(text.clone()),
                Some(other) => Some(other.to_string()),
            });
            let texts = StringArray::from_iter(texts);
            let typed = cast(&texts, schema.field_with_name(name).unwrap().data_type()).unwrap();
            assert_eq!(
                typed.null_count(),
                texts.iter().filter(Option::is_none).count()
            );
            (name.clone(), typed)
        };
        let columns = self
            .expected
            .schema
            .keys()
            .map(column)
            .map(|(name, array)| (name, array, true));
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    }

    async fn open(&self, clauses: &str) -> Result<Arc<Schema>> {
        let sql = format!(
            "CREATE OR REPLACE EXTERNAL TABLE t {clauses} STORED AS PARQUET LOCATION '{}'",
            self.table
        );
        try_rows(&self.ctx, &sql).await?;
        Ok(self.ctx.table_provider("t").await?.schema())
    }

    /// A wrong answer is never acceptable; an error only for the listed cases.
    fn judge(&self, what: &str, answer: Result<Vec<String>>, expected: &[String]) {
        match answer {
            Ok(rows) => assert_eq!(rows, expected, "{}: {what}", self.table),
            Err(error) => {
                let error = error.to_string();
                let allowed = MAY_FAIL
                    .iter()
                    .any(|(case, hint)| *case == self.case && error.contains(hint));
                assert!(
                    allowed && error.contains(&self.table),
                    "{}: {what}: {error}",
                    self.table
                );
            }
        }
    }

    async fn with_declared_types(&self) -> Arc<Schema> {
        let Expected {
            schema,
            partition_by,
            ..
        } = &self.expected;
        let columns: Vec<_> = schema
            .iter()
            .map(|(name, t)| format!("\"{name}\" {}", sql_type(t)))
            .collect();
        let keys: Vec<_> = partition_by
            .iter()
            .map(|name| format!("\"{name}\""))
            .collect();
        let clauses = format!(
            "({}) PARTITIONED BY ({})",
            columns.join(", "),
            keys.join(", ")
        );
        let schema = self
            .open(&clauses)
            .await
            .unwrap_or_else(|e| panic!("{}: {e}", self.table));
        let expected = self.expected_as(&schema);
        self.ctx
            .register_batch("expected", expected.clone())
            .unwrap();

        let full = try_rows(&self.ctx, &format!("SELECT {} FROM t", self.columns())).await;
        assert!(self.case != "truncated_file" || full.is_err());
        self.judge(
            "full scan",
            full,
            &sorted_rows(std::slice::from_ref(&expected)),
        );
        for key in partition_by {
            let column = expected.column_by_name(key).unwrap();
            let mut seen = BTreeSet::new();
            for row in 0..column.len() {
                let value = ScalarValue::try_from_array(column, row).unwrap();
                if seen.insert(format!("{value:?}")) {
                    self.check_one_value(key, value).await;
                }
            }
        }
        schema
    }

    async fn check_one_value(&self, key: &str, value: ScalarValue) {
        let one = RecordBatch::try_from_iter([("wanted", value.to_array().unwrap())]).unwrap();
        self.ctx.deregister_table("one").unwrap();
        self.ctx.register_batch("one", one).unwrap();
        let columns = self.columns();
        let join = |table| {
            format!(
                "SELECT {columns} FROM {table} JOIN one ON \"{key}\" IS NOT DISTINCT FROM wanted"
            )
        };
        let expected = rows(&self.ctx, &join("expected")).await;
        assert!(!expected.is_empty());

        let test = if value.is_null() { "IS NULL" } else { "= $1" };
        let filtered = async {
            let frame = self
                .ctx
                .sql(&format!("SELECT {columns} FROM t WHERE \"{key}\" {test}"))
                .await?;
            Ok(sorted_rows(
                &frame
                    .with_param_values(vec![value.clone()])?
                    .collect()
                    .await?,
            ))
        };
        let answers = [
            ("filter", filtered.await),
            ("join", try_rows(&self.ctx, &join("t")).await),
        ];
        for (what, answer) in answers {
            assert!(self.case != "truncated_file" || value.to_string() != "a" || answer.is_ok());
            self.judge(&format!("{what} on {key} = {value}"), answer, &expected);
        }
    }

    /// Inferred types may differ from the writer's, but must convert to the same values.
    async fn with_inferred_types(&self, declared: &Schema) {
        if self.expected.rows.is_empty()
            && self
                .open("")
                .await
                .is_err_and(|e| e.to_string().contains("no data files"))
        {
            return;
        }
        let scan = async {
            self.open("").await?;
            let batches = self
                .ctx
                .sql(&format!("SELECT {} FROM t", self.columns()))
                .await?
                .collect()
                .await?;
            Ok(sorted_rows(
                &batches
                    .iter()
                    .map(|batch| convert(batch, declared))
                    .collect::<Vec<_>>(),
            ))
        };
        self.judge(
            "inferred",
            scan.await,
            &sorted_rows(&[self.expected_as(declared)]),
        );
    }
}

fn convert(batch: &RecordBatch, declared: &Schema) -> RecordBatch {
    let column = |(field, array): (&Arc<Field>, &ArrayRef)| {
        let wanted = declared.field_with_name(field.name()).unwrap().data_type();
        (field.name().clone(), cast(array, wanted).unwrap(), true)
    };
    RecordBatch::try_from_iter_with_nullable(
        batch
            .schema()
            .fields()
            .iter()
            .zip(batch.columns())
            .map(column),
    )
    .unwrap()
}

async fn check_writer(writer: &str, tables: usize) {
    let folder = tempfile::tempdir().unwrap();
    let archive =
        fs::File::open(Path::new(env!("CARGO_MANIFEST_DIR")).join("data/fixtures/layouts.tar.gz"));
    tar::Archive::new(flate2::read::GzDecoder::new(archive.unwrap()))
        .unpack(&folder)
        .unwrap();
    let cases: Vec<_> = fs::read_dir(folder.path().join(writer))
        .unwrap()
        .map(|e| e.unwrap().path())
        .collect();
    assert_eq!(cases.len(), tables);
    for path in cases {
        let lake = Lake::new();
        let case = path.file_name().unwrap().to_str().unwrap().to_owned();
        let zone = if case == "x_timestamptz_la" {
            "America/Los_Angeles"
        } else {
            "+00:00"
        };
        lake.set(&format!("datafusion.execution.time_zone = '{zone}'"))
            .await;
        let check = Check {
            ctx: lake.ctx,
            case,
            table: path.join("table").to_str().unwrap().to_owned(),
            expected: serde_json::from_slice(&fs::read(path.join("expected.json")).unwrap())
                .unwrap(),
        };
        let declared = check.with_declared_types().await;
        check.with_inferred_types(&declared).await;
    }
}

#[tokio::test]
async fn constructed() {
    check_writer("constructed", 27).await;
}

#[tokio::test]
async fn written_by_duckdb() {
    check_writer("duckdb", 31).await;
}

#[tokio::test]
async fn written_by_polars() {
    check_writer("polars", 30).await;
}

#[tokio::test]
async fn written_by_pyarrow() {
    check_writer("pyarrow", 31).await;
}

#[tokio::test]
async fn written_by_spark() {
    check_writer("spark", 32).await;
}
