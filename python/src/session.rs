//! A connection's DataFusion session.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::common::{ParamValues, Result, ScalarValue, TableReference, plan_err};
use datafusion::datasource::MemTable;
use datafusion::prelude::SessionContext;
use datafusion_dpp::{Catalog, CloudStores, Resources, SessionContextExt, SessionStateBuilderExt};
use pyo3::prelude::*;

use crate::query::Query;
use crate::runtime::{Owned, wait_for, wait_for_write};

#[pyclass(frozen, module = "datafusion_dpp._native")]
pub(crate) struct Session(Owned<SessionContext>);

/// The arguments of `connect`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    lake: Option<String>,
    storage_options: Vec<(String, String)>,
    catalog: Option<String>,
    catalog_options: Vec<(String, String)>,
    memory_limit: Option<String>,
    threads: Option<usize>,
    temp_dir: Option<String>,
    paths: bool,
}

#[pymethods]
impl Session {
    #[new]
    fn open(py: Python<'_>, settings: Settings) -> PyResult<Self> {
        let ctx = wait_for(py, async move {
            let mut options = settings.storage_options.into_iter();
            let stores = Arc::new(
                options.try_fold(CloudStores::new(), |stores, (key, value)| {
                    stores.with_option(&key, value)
                })?,
            );
            let resources = settings
                .memory_limit
                .as_deref()
                .into_iter()
                .try_fold(Resources::new(), Resources::with_memory_limit)?;
            let resources = settings
                .threads
                .into_iter()
                .try_fold(resources, Resources::with_threads)?;
            let resources = settings
                .temp_dir
                .into_iter()
                .try_fold(resources, Resources::with_temp_dir)?;
            let runtime = resources
                .runtime()
                .with_object_store_registry(Arc::clone(&stores) as _);
            let builder = resources.session(runtime.build_arc()?).with_dpp_features();
            let ctx = SessionContext::new_with_state(builder.build());
            if let Some(lake) = settings.lake {
                ctx.register_lake(&lake).await?;
            }
            if let Some(url) = settings.catalog {
                let catalog = Catalog::new(&url)?.with_stores(stores);
                let mut options = settings.catalog_options.into_iter();
                let catalog = options.try_fold(catalog, |catalog, (key, value)| {
                    catalog.with_option(&key, value)
                })?;
                ctx.attach_catalog(catalog).await?;
            }
            Ok(if settings.paths {
                ctx.with_path_tables()
            } else {
                ctx.without_paths()
            })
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

    /// Runs each statement of a `script`, and drops its rows.
    fn run_script(&self, py: Python<'_>, name: String, script: String) -> PyResult<()> {
        let ctx = self.0.get()?.clone();
        let session = ctx.clone();
        let run = async move {
            for parsed in ctx.parse_script(&script) {
                let outcome = async {
                    datafusion_dpp::Query::new(&ctx, parsed.statement?)
                        .collect()
                        .await
                };
                outcome
                    .await
                    .map_err(|error| error.context(format!("In {name}, line {}", parsed.line)))?;
            }
            Ok(())
        };
        wait_for_write(py, run, session)
    }

    fn sql(&self, py: Python<'_>, text: String, params: Option<&[u8]>) -> PyResult<Query> {
        let (ctx, params) = (self.0.get()?.clone(), params.map(<[u8]>::to_vec));
        wait_for(py, async move {
            let statements = ctx.parse_statements(&text).into_iter();
            let statement = match <[_; 1]>::try_from(statements.collect::<Result<Vec<_>>>()?) {
                Ok([statement]) => statement,
                Err(all) => return plan_err!("Expected a single SQL statement, not {}", all.len()),
            };
            let mut query = datafusion_dpp::Query::new(&ctx, statement);
            if let Some(row) = params {
                query = query.with_params(values_of(&row)?);
            }
            Query::try_new(query, ctx).await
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
