//! Runs a `DELETE`.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{filter_record_batch, not};
use datafusion::common::stats::Precision;
use datafusion::common::{Column, Result, ScalarValue, exec_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::condition::{Condition, Verdicts, encoded};
use crate::format::Wanted;
use crate::index::{DirectoryFiles, ListingSource};
use crate::io::FileStore;
use crate::scan::{FileSet, with_file};
use crate::settings::DppOptions;
use crate::table::PartitionedListingTable;
use crate::write::{Change, Replacement, of_its_format};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct Deletion {
    pub(super) table: PartitionedListingTable,
    pub(super) condition: Condition,
    pub(super) state: SessionState,
}

impl Deletion {
    /// The number of rows deleted, if it is known without reading those of whole partitions.
    pub(super) async fn run(&self, context: &Arc<TaskContext>) -> Result<Option<u64>> {
        let (index, table) = (self.table.writable()?, self.table.metadata());
        let takes_whole_files = (self.condition.columns.iter()).all(|c| *c >= table.file_columns());
        let mut verdicts = match self.condition.has_subquery && !takes_whole_files {
            true => Verdicts::matched(context),
            false => Verdicts::Computed,
        };
        let mut files = self
            .candidates(takes_whole_files, &mut verdicts, context)
            .await?;
        let listed = Vec::from_iter(files.iter().map(|file| file.object_meta.clone()));
        let spared = listed.iter().map(|file| file.location.clone()).collect();
        let own = of_its_format(&index, listed, context).await?;
        let own: HashSet<_> = own.into_iter().map(|file| file.location).collect();
        files.retain(|file| own.contains(&file.object_meta.location));

        let (count, kept_rows) = if takes_whole_files {
            (
                self.rows_in(&files, context).await?,
                stream::empty().boxed(),
            )
        } else {
            let count = self.keep_matching(&mut files, &verdicts, context).await?;
            let kept_rows = self.kept_rows(files.clone(), verdicts, count, context);
            (Some(count), kept_rows.await?)
        };
        // Even with nothing to delete, this finishes what a killed `DELETE` has begun.
        let replacement = Replacement {
            replaced: files.into_iter().map(|file| file.object_meta).collect(),
            spared,
            extension: index.layout.choice.extension.clone(),
        };
        let rows =
            RecordBatchStreamAdapter::new(Arc::clone(table.schema.table_schema()), kept_rows);
        let insert = self.table.insert(Change::Delete(replacement))?;
        insert.run(Box::pin(rows), &self.state, context).await?;
        Ok(count)
    }

    /// The files of the partitions that have a match.
    async fn candidates(
        &self,
        takes_whole_files: bool,
        verdicts: &mut Verdicts,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<PartitionedFile>> {
        let table = self.table.metadata();
        let keys = table.schema.table_partition_cols().len();
        let seen = Arc::new(Mutex::new(vec![]));
        let mut outputs = self.columns(table.file_columns()..table.file_columns() + keys);
        outputs.extend(
            self.evidence(verdicts)
                .into_iter()
                .filter(|_| matches!(verdicts, Verdicts::Matched(..))),
        );
        let wanted = match takes_whole_files {
            true => Wanted::NoRows,
            false => Wanted::Named,
        };
        // A table without partition columns is one partition, and a constant stands for its key.
        outputs.insert(0, lit(true));
        let files = DirectoryFiles::new(self.table.writable()?, &self.state).await;
        let files = files.listed_from(ListingSource::Recorded(Arc::clone(&seen)));
        let plan = self.plan(wanted, Some(files), true, outputs);
        let mut matches = execute_stream(plan.await?, Arc::clone(context))?;
        let (mut encodings, mut partitions) = (HashSet::<Box<[u8]>>::new(), HashSet::new());
        while let Some(rows) = matches.try_next().await? {
            let (key_columns, evidence) = rows.columns().split_at(1 + keys);
            verdicts.note_matches(evidence)?;
            for (row, key) in encoded(key_columns)?.iter().enumerate() {
                if !encodings.contains(key.data()) {
                    encodings.insert(key.data().into());
                    let values = key_columns[1..].iter();
                    let values = values.map(|key| ScalarValue::try_from_array(key, row));
                    partitions.insert(values.collect::<Result<Vec<_>>>()?);
                }
            }
        }
        let seen = std::mem::take(&mut *seen.lock()).into_iter();
        let files = seen.filter(|file| partitions.contains(&file.partition_values));
        let by_path: BTreeMap<_, _> = files.map(|f| (f.object_meta.location.clone(), f)).collect();
        Ok(by_path.into_values().collect())
    }

    /// Drops the `files` that have no match, and counts the matches in the others.
    async fn keep_matching(
        &self,
        files: &mut Vec<PartitionedFile>,
        verdicts: &Verdicts,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let is_filtered = matches!(verdicts, Verdicts::Computed);
        let evidence = self.evidence(verdicts);
        let plan = &self
            .plan(Wanted::Named, None, is_filtered, evidence)
            .await?;
        let counts = stream::iter(files.clone()).map(|file| async move {
            let (mut rows, mut count) = (read(plan, file, context)?, 0);
            while let Some(batch) = rows.try_next().await? {
                count += verdicts.of(&batch, 0)?.true_count() as u64;
            }
            Ok(count) as Result<_>
        });
        let counts: Vec<_> = counts.buffered(self.concurrency()).try_collect().await?;
        let mut has_match = counts.iter().map(|count| *count > 0);
        files.retain(|_| has_match.next() == Some(true));
        Ok(counts.iter().sum())
    }

    /// The rows of `files` that stay. The stream fails at its end unless `count` others have gone.
    async fn kept_rows(
        &self,
        files: Vec<PartitionedFile>,
        verdicts: Verdicts,
        count: u64,
        context: &Arc<TaskContext>,
    ) -> Result<stream::BoxStream<'static, Result<RecordBatch>>> {
        let width = self.table.metadata().schema.table_schema().fields().len();
        let outputs = [self.columns(0..width), self.evidence(&verdicts)].concat();
        let plan = self.plan(Wanted::Everything, None, false, outputs).await?;
        let (context, dropped) = (Arc::clone(context), Arc::new(AtomicU64::new(0)));
        let total = Arc::clone(&dropped);
        let keep = move |rows: Result<RecordBatch>| {
            let rows = rows?;
            let goes = verdicts.of(&rows, width)?;
            dropped.fetch_add(goes.true_count() as u64, Relaxed);
            let rows = rows.project(&Vec::from_iter(0..width))?;
            Ok(Some(filter_record_batch(&rows, &not(&goes)?)?))
        };
        let check = stream::once(async move {
            match total.load(Relaxed) {
                total if total == count => Ok(None),
                total => exec_err!("The condition matched {count} rows, and then {total}"),
            }
        });
        let rows = stream::iter(files).map(move |file| read(&plan, file, &context));
        let rows = rows.try_flatten().map(keep).chain(check);
        Ok(rows
            .try_filter_map(|rows| std::future::ready(Ok(rows)))
            .boxed())
    }

    /// The number of rows in `files`, if their footers tell it.
    async fn rows_in(
        &self,
        files: &[PartitionedFile],
        context: &TaskContext,
    ) -> Result<Option<u64>> {
        let table = self.table.metadata();
        let (runtime, config) = (context.runtime_env(), context.session_config());
        let store = &FileStore::try_new(&table.location, &runtime, config)?;
        let counts = stream::iter(0..files.len()).map(|at| async move {
            let (file, schema) = (
                store.pin(&files[at].object_meta),
                table.schema.file_schema(),
            );
            match table
                .format
                .statistics(&self.state, &file, schema)
                .await
                .ok()?
                .num_rows
            {
                Precision::Exact(rows) => Some(rows as u64),
                _ => None,
            }
        });
        let counts: Vec<_> = counts.buffer_unordered(self.concurrency()).collect().await;
        Ok(counts.into_iter().sum())
    }

    /// What `verdicts` go by.
    fn evidence(&self, verdicts: &Verdicts) -> Vec<Expr> {
        match verdicts {
            Verdicts::Computed => vec![self.condition.predicate.clone()],
            Verdicts::Matched(..) => self.columns(self.condition.columns.iter().copied()),
        }
    }

    fn columns(&self, places: impl Iterator<Item = usize>) -> Vec<Expr> {
        let schema = &self.condition.scan.projected_schema;
        let column = |at| Expr::Column(Column::from(schema.qualified_field(at)));
        places.map(column).collect()
    }

    /// `SELECT outputs FROM files`, with the condition if it `is_filtered`. It runs in this process.
    /// Without `files`, it is for [`read`], which gives it one file at a time.
    async fn plan(
        &self,
        wanted: Wanted,
        files: Option<Arc<dyn FileSet>>,
        is_filtered: bool,
        outputs: Vec<Expr>,
    ) -> Result<Plan> {
        let mut state = self.state.clone();
        // The plan's scan is given other files later, so none of its rows may be kept.
        if let Some(options) = state
            .config_mut()
            .options_mut()
            .extensions
            .get_mut::<DppOptions>()
        {
            options.share_subplans = false;
        }
        if files.is_none() {
            state.config_mut().options_mut().execution.target_partitions = 1;
        }
        let table = provider_as_source(Arc::new(self.table.reading(wanted, files)));
        let mut query =
            LogicalPlanBuilder::scan(self.condition.scan.table_name.clone(), table, None)?;
        if is_filtered {
            query = query.filter(self.condition.predicate.clone())?;
        }
        let outputs = (0..)
            .zip(outputs)
            .map(|(at, output)| output.alias(format!("__output_{at}")));
        let query = query.project(Vec::from_iter(outputs))?.build()?;
        let query = state.optimize(&query)?;
        DefaultPhysicalPlanner::default()
            .create_physical_plan(&query, &state)
            .await
    }

    fn concurrency(&self) -> usize {
        match self.table.metadata().location.is_local() {
            true => self.state.config().target_partitions(),
            false => DppOptions::of(self.state.config_options()).list_concurrency,
        }
        .max(1)
    }
}

fn read(
    plan: &Plan,
    file: PartitionedFile,
    context: &Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    execute_stream(with_file(Arc::clone(plan), file)?, Arc::clone(context))
}
