//! Random rows, in a random kind of table.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::{csv, json};
use datafusion_dpp::{ResolvingQueryPlanner, SessionStateBuilderExt};
use object_store::memory::InMemory;
use rand::prelude::*;

use super::query::TABLES;
use crate::support::files::{parquet, partitions};
use crate::support::provider::Filters;
use crate::support::{Lake, ORIGIN};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Parquet,
    Csv,
    Json,
    /// Bare directories, with a template.
    Template,
    /// With `q = a / 2` and `p = (a + b) % 3`.
    Derived,
    Wrapped(Filters),
}

/// A lake without tables, and its kind of planner for a failure's report.
pub(super) fn random_session(rng: &mut StdRng) -> (Lake, String) {
    let is_resolving = rng.random_bool(0.2);
    let lake = Lake::with(Arc::new(InMemory::new()), |builder| match is_resolving {
        true => builder
            .with_cost_based_planner()
            .with_query_planner(Arc::new(ResolvingQueryPlanner::new())),
        false => builder.with_cost_based_planner(),
    });
    (lake, format!("resolving: {is_resolving}"))
}

/// A lake, and its kinds of planner and table for a failure's report.
pub(super) async fn random_lake(rng: &mut StdRng) -> (Lake, String) {
    let (lake, mut description) = random_session(rng);
    for (name, levels) in TABLES {
        use Kind::*;
        let kinds = [
            Parquet,
            Parquet,
            Parquet,
            Csv,
            Json,
            Template,
            Derived,
            Wrapped(Filters::Applied),
            Wrapped(Filters::Ignored),
        ];
        let kind = *kinds[..if levels > 0 { kinds.len() } else { 5 }]
            .choose(rng)
            .unwrap();
        description += &format!(", {name}: {kind:?}");
        let rows = random_rows(rng, levels, kind == Derived);
        match kind {
            Wrapped(filters) => drop(lake.add_wrapped(name, rows, levels, filters)),
            _ => add_files(&lake, name, rows, levels, kind).await,
        }
    }
    (lake, description)
}

pub(super) fn random_rows(rng: &mut StdRng, levels: usize, is_derived: bool) -> RecordBatch {
    let len = match rng.random_bool(0.05) {
        true => 0,
        false => rng.random_range(1..if levels > 0 { 14 } else { 5 }),
    };
    let [a, b, mut p, mut q]: [Vec<Option<i64>>; 4] = [(); 4].map(|()| {
        Vec::from_iter((0..len).map(|_| rng.random_bool(0.85).then(|| rng.random_range(0..5))))
    });
    if is_derived {
        q = a.iter().map(|a| Some((*a)? / 2)).collect();
        p = a
            .iter()
            .zip(&b)
            .map(|(a, b)| Some(((*a)? + (*b)?) % 3))
            .collect();
    }
    let columns = [("a", a), ("b", b), ("p", p), ("q", q)];
    let columns =
        columns.map(|(name, values)| (name, Arc::new(Int64Array::from(values)) as ArrayRef, true));
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

async fn add_files(lake: &Lake, name: &str, rows: RecordBatch, levels: usize, kind: Kind) {
    let directory = |key: &str, value: &str| match (kind, key) {
        (Kind::Template, "p") => value.to_owned(),
        (Kind::Template, _) => format!("q{value:0>2}"),
        _ => format!("{key}={value}"),
    };
    let mut files = partitions(&rows, levels, directory);
    let empty = [("p", "1"), ("q", "7")][2 - levels..].to_vec();
    let empty = empty
        .into_iter()
        .map(|(key, value)| format!("/{}", directory(key, value)));
    files.push((
        empty.collect(),
        rows.project(&Vec::from_iter(0..4 - levels))
            .unwrap()
            .slice(0, 0),
    ));
    for (number, (path, rows)) in files.iter().enumerate() {
        let mut bytes = vec![];
        match kind {
            Kind::Csv => csv::Writer::new(&mut bytes).write(rows).unwrap(),
            Kind::Json => json::LineDelimitedWriter::new(&mut bytes)
                .write(rows)
                .unwrap(),
            _ => bytes = parquet(rows),
        }
        lake.put_bytes(&format!("{name}{path}/data_{number}"), bytes)
            .await;
    }

    let format = match kind {
        Kind::Csv => "CSV",
        Kind::Json => "JSON",
        _ => "PARQUET",
    };
    let options = match (kind, levels) {
        (Kind::Template, 1) => "OPTIONS ('dpp.path_template' 'q{q:02}')",
        (Kind::Template, _) => "OPTIONS ('dpp.path_template' '{p}/q{q:02}')",
        (Kind::Derived, 1) => "OPTIONS ('dpp.derived_partitions' 'q = a / 2')",
        (Kind::Derived, _) => "OPTIONS ('dpp.derived_partitions' 'q = a / 2, p = (a + b) % 3')",
        _ => "",
    };
    let keys = ["", "PARTITIONED BY (q)", "PARTITIONED BY (p, q)"][levels];
    lake.rows(&format!(
        "CREATE EXTERNAL TABLE {name} (a BIGINT, b BIGINT, p BIGINT, q BIGINT) STORED AS {format}
         {keys} {options} LOCATION '{ORIGIN}/{name}/'"
    ))
    .await;
    lake.reference.register_batch(name, rows).unwrap();
}
