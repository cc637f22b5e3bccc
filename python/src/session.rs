//! A connection's DataFusion session.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::common::{ParamValues, Result, ScalarValue, TableReference, plan_err};
use datafusion::datasource::MemTable;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_dpp::{CloudStores, SessionContextExt, SessionStateBuilderExt};
use pyo3::prelude::*;

use crate::query::Query;
use crate::runtime::{Owned, wait_for};
use crate::statement::Planned;

#[pyclass(frozen, module = "datafusion_dpp._native")]
pub(crate) struct Session(Owned<SessionContext>);

#[pymethods]
impl Session {
    #[new]
    fn open(
        py: Python<'_>,
        lake: Option<String>,
        options: Vec<(String, String)>,
    ) -> PyResult<Self> {
        let ctx = wait_for(py, async move {
            let with_option = |stores: CloudStores, (key, value): (String, String)| {
                stores.with_option(&key, value)
            };
            let stores = options
                .into_iter()
                .try_fold(CloudStores::new(), with_option)?;
            let runtime = RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(stores));
            let config = SessionConfig::new().with_information_schema(true);
            let builder = SessionStateBuilder::new()
                .with_config(config)
                .with_runtime_env(runtime.build_arc()?)
                .with_default_features()
                .with_dynamic_partition_pruning()
                .with_cost_based_planner()
                .with_strict_sql();
            let ctx = SessionContext::new_with_state(builder.build());
            if let Some(lake) = lake {
                ctx.register_lake(&lake).await?;
            }
            Ok(ctx.with_path_tables())
        })?;
        Ok(Self(Owned::new(ctx)))
    }

    fn register(&self, py: Python<'_>, name: String, rows: &[u8]) -> PyResult<()> {
        let (ctx, rows) = (self.0.get()?.clone(), rows.to_vec());
        wait_for(py, async move {
            let (schema, batches) = decode(&rows)?;
            let table = Arc::new(MemTable::try_new(schema, vec![batches])?);
            let name = TableReference::bare(name);
            // Another thread may register the same name in between.
            loop {
                ctx.deregister_table(name.clone())?;
                match ctx.register_table(name.clone(), Arc::clone(&table) as _) {
                    Err(_) if ctx.table_exist(name.clone())? => {}
                    outcome => return outcome.map(drop),
                }
            }
        })
    }

    fn sql(&self, py: Python<'_>, text: String, params: Option<&[u8]>) -> PyResult<Query> {
        let (ctx, params) = (self.0.get()?.clone(), params.map(<[u8]>::to_vec));
        wait_for(py, async move {
            let statements = ctx.parse_statements(&text).into_iter();
            let statement = match <[_; 1]>::try_from(statements.collect::<Result<Vec<_>>>()?) {
                Ok([statement]) => statement,
                Err(all) => return plan_err!("Expected a single SQL statement, not {}", all.len()),
            };
            let params = params.map(|row| values_of(&row)).transpose()?;
            Query::try_new(Planned::new(ctx, statement, params)).await
        })
    }
}

/// Rows come as a copy in Arrow's stream format. Borrowed buffers could be changed under a query,
/// and would need the GIL to be freed.
fn decode(stream: &[u8]) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let reader = StreamReader::try_new(stream, None)?;
    Ok((reader.schema(), reader.collect::<Result<_, _>>()?))
}

/// The parameters are the columns of one row.
fn values_of(row: &[u8]) -> Result<ParamValues> {
    let (schema, batches) = decode(row)?;
    let mut values = HashMap::new();
    for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
        for (field, column) in schema.fields().iter().zip(batch.columns()) {
            values.insert(
                field.name().clone(),
                ScalarValue::try_from_array(column, 0)?,
            );
        }
    }
    Ok(values.into())
}
