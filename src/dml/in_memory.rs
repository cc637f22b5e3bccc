//! `MERGE`, and an `UPDATE` or `DELETE` with a subquery, for a table in memory. They have the shape of those of files.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt64Array};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::catalog::MemTable;
use datafusion::common::{
    Column, Result, ScalarValue, TableReference, exec_datafusion_err, exec_err,
    internal_datafusion_err,
};
use datafusion::datasource::provider_as_source;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::TryStreamExt;

use super::changes::{Action, by_clause, with_clause_numbers};
use super::target::send_rows;
use crate::error::ErrorKind;
use crate::memory::KeptRows;
use crate::plan::Provider;
use crate::scan::ROW;

/// A table in memory, as a statement has found it.
#[derive(Debug, Clone)]
pub(super) struct InMemory {
    table: Provider,
    pub(super) name: TableReference,
    batches: Vec<Vec<RecordBatch>>,
}

impl InMemory {
    /// `None` for any other kind of `table`.
    pub(super) fn of(table: &Provider, name: TableReference) -> Result<Option<Self>> {
        let Some(rows) = table.downcast_ref::<MemTable>() else {
            return Ok(None);
        };
        let batches = rows
            .batches
            .iter()
            .map(|partition| partition.try_read().map(|batches| batches.clone()));
        let batches = batches
            .collect::<Result<_, _>>()
            .map_err(|_| conflict(&name))?;
        Ok(Some(Self {
            table: Arc::clone(table),
            name,
            batches,
        }))
    }

    pub(super) fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    pub(super) fn column(&self, name: &str) -> Expr {
        Expr::Column(Column::new(Some(self.name.clone()), name))
    }

    /// The table's rows with their numbers.
    pub(super) fn scan(&self) -> Result<LogicalPlanBuilder> {
        let fields = self
            .schema()
            .fields()
            .iter()
            .cloned()
            .chain([Field::new(ROW, DataType::UInt64, false).into()])
            .collect::<Vec<_>>();
        let (schema, mut numbers) = (Arc::new(Schema::new(fields)), 0..);
        let numbered = self.batches.iter().flatten().map(|batch| {
            let numbers: ArrayRef = Arc::new(UInt64Array::from_iter_values(
                numbers.by_ref().take(batch.num_rows()),
            ));
            RecordBatch::try_new(Arc::clone(&schema), [batch.columns(), &[numbers]].concat())
        });
        let batches = numbered.collect::<Result<_, _>>()?;
        LogicalPlanBuilder::scan(
            self.name.clone(),
            provider_as_source(Arc::new(MemTable::try_new(schema, vec![batches])?)),
            None,
        )
    }

    /// The write in which each of the `rows` gets the action of the first clause whose condition it meets, if any.
    pub(super) fn plan(
        self,
        rows: LogicalPlanBuilder,
        clauses: Vec<(Expr, Action)>,
    ) -> Result<LogicalPlan> {
        let (rows, actions) = with_clause_numbers(rows, clauses)?;
        let has_row = actions
            .iter()
            .map(|action| lit(!matches!(action, Action::Delete)));
        let mut columns = vec![
            self.column(ROW),
            by_clause(has_row.collect()).alias("__has_row"),
        ];
        for field in self.schema().fields() {
            let values = actions.iter().map(|action| {
                match (
                    action.given(field.name(), self.table.get_column_default(field.name())),
                    action,
                ) {
                    (Some(value), _) => value.cast_to(field.data_type(), rows.schema()),
                    (None, Action::Update(_)) => Ok(self.column(field.name())),
                    (None, _) => Ok(lit(ScalarValue::try_new_null(field.data_type())?)),
                }
            });
            columns.push(by_clause(values.collect::<Result<_>>()?).alias(field.name()));
        }
        let label = format!("changes of {}", self.name);
        send_rows(rows.project(columns)?.build()?, label, move |changes| {
            let sink = Changes {
                schema: changes.schema(),
                of: self.clone(),
            };
            Arc::new(DataSinkExec::new(changes, Arc::new(sink), None))
        })
    }
}

fn conflict(name: &TableReference) -> datafusion::common::DataFusionError {
    ErrorKind::WriteConflict.at(
        name,
        exec_datafusion_err!("Another statement has changed {name} meanwhile. Run this one again"),
    )
}

/// Takes the number of each row that goes, whether there is a new row, and its columns.
#[derive(Debug)]
struct Changes {
    of: InMemory,
    schema: SchemaRef,
}

impl DisplayAs for Changes {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "MemoryChanges({})", self.of.name)
    }
}

#[async_trait]
impl DataSink for Changes {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(
        &self,
        mut changes: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let InMemory {
            table,
            name,
            batches: before,
        } = &self.of;
        let (mut removed, mut added, mut count) = (HashSet::new(), vec![], 0);
        let mut memory = KeptRows::new(context.memory_pool());
        while let Some(batch) = changes.try_next().await? {
            count += batch.num_rows() as u64;
            if !batch
                .column(0)
                .as_primitive::<UInt64Type>()
                .iter()
                .flatten()
                .all(|row| removed.insert(row))
            {
                return exec_err!(
                    "A row of {name} matches more than one row of the source. Keep one source row for each key"
                );
            }
            let new = filter_record_batch(&batch, batch.column(1).as_boolean())?;
            memory.add(&new)?;
            added.push(RecordBatch::try_new(
                table.schema(),
                new.columns()[2..].to_vec(),
            )?);
        }
        let rows = table
            .downcast_ref::<MemTable>()
            .ok_or_else(|| internal_datafusion_err!("{name} is not in memory"))?;
        let (mut partitions, mut numbers) = (vec![], 0..);
        for (partition, before) in rows.batches.iter().zip(before) {
            let now = partition.write().await;
            let is_same = |(a, b): (&RecordBatch, &RecordBatch)| {
                a.columns()
                    .iter()
                    .zip(b.columns())
                    .all(|(a, b)| Arc::ptr_eq(a, b))
            };
            if now.len() != before.len() || !now.iter().zip(before).all(is_same) {
                return Err(conflict(name));
            }
            let spared = before.iter().map(|batch| {
                let stays = numbers
                    .by_ref()
                    .take(batch.num_rows())
                    .map(|row| !removed.contains(&row));
                filter_record_batch(batch, &BooleanArray::from(Vec::from_iter(stays)))
            });
            partitions.push((now, spared.collect::<Result<Vec<_>, _>>()?));
        }
        rows.sort_order.lock().clear();
        for (mut now, spared) in partitions {
            *now = spared
                .into_iter()
                .chain(added.drain(..))
                .filter(|batch| batch.num_rows() > 0)
                .collect();
        }
        Ok(count)
    }
}
