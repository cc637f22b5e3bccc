//! Decodes a filter's columns first, and the others only for the rows that pass.
//!
//! DataFusion can do so for a whole session, which slows the filters that pass many rows. Here the filter stays a hint
//! that an operator above applies again, so each file can be read in either way. A few files are tried, and the others
//! follow while hardly any row passes, as in a search for one id or in a top-n.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::Poll;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::expressions::{DynamicFilterPhysicalExpr, LikeExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use datafusion_datasource::morsel::Morselizer;
use futures::{StreamExt, TryStreamExt, stream};

use super::fetch::SMALL_FILE;
use super::footers::row_count;
use crate::format::interface::Batches;
use crate::format::key_filter::FEW_ROWS;
use crate::format::other::read_morsels;
use crate::optimizer::never_fails;

/// Until it has paid, the first file is tried, and then the fourth, the sixteenth and so on.
const TRIAL_SPACING: usize = 4;

pub(super) struct LateDecoding {
    morselizer: Box<dyn Morselizer>,
    /// The names of the columns that the filter reads.
    tested: Vec<String>,
    chances: AtomicUsize,
    /// Whether few rows passed in the last file that was tried.
    has_paid: Arc<AtomicBool>,
}

impl LateDecoding {
    /// `None` unless the `source` has a filter that is only a hint, and that is harmless on any row.
    pub(super) fn try_new(
        source: &Arc<dyn FileSource>,
        morselizer: impl Fn(ParquetSource) -> Result<Box<dyn Morselizer>>,
    ) -> Result<Option<Self>> {
        let (Some(parquet), Some(filter)) =
            (source.downcast_ref::<ParquetSource>(), source.filter())
        else {
            return Ok(None);
        };
        let (schema, tested) = (
            source.table_schema().table_schema(),
            collect_columns(&filter),
        );
        let is_flat = |at: usize| {
            schema
                .fields()
                .get(at)
                .is_some_and(|field| !field.data_type().is_nested())
        };
        let is_possible = !parquet.table_parquet_options().global.pushdown_filters
            && !tested.is_empty()
            && tested.iter().all(|column| is_flat(column.index()))
            && split_conjunction(&filter)
                .into_iter()
                .all(|part| is_harmless(part, schema));
        if !is_possible {
            return Ok(None);
        }
        Ok(Some(Self {
            morselizer: morselizer(parquet.clone().with_pushdown_filters(true))?,
            tested: Vec::from_iter(tested.iter().map(|column| column.name().to_owned())),
            chances: AtomicUsize::new(0),
            has_paid: Arc::default(),
        }))
    }

    /// Whether it is the turn of this `file`, if its footer agrees.
    pub(super) fn is_due(&self, file: &PartitionedFile) -> bool {
        if file.object_meta.size <= SMALL_FILE {
            return false;
        }
        let chance = self.chances.fetch_add(1, Relaxed) + 1;
        self.has_paid.load(Relaxed) || chance == TRIAL_SPACING.pow(chance.ilog(TRIAL_SPACING))
    }

    /// Whether the `needed` columns that the filter does not read are larger than those that it does.
    pub(super) fn could_pay(&self, footer: &ParquetMetaData, needed: &[String]) -> bool {
        let (mut early, mut late) = (0_i64, 0_i64);
        for chunk in footer.row_groups().iter().flat_map(|group| group.columns()) {
            let is_in = |names: &[String]| {
                chunk
                    .column_path()
                    .parts()
                    .first()
                    .is_some_and(|name| names.contains(name))
            };
            if is_in(&self.tested) {
                early = early.saturating_add(chunk.compressed_size());
            } else if is_in(needed) {
                late = late.saturating_add(chunk.compressed_size());
            }
        }
        late > early
    }

    pub(super) fn read(&self, file: PartitionedFile) -> Result<Batches> {
        Ok(read_morsels(self.morselizer.plan_file(file)?))
    }

    /// Reads the `file`, and at its end notes whether that has paid.
    pub(super) fn try_out(
        &self,
        file: PartitionedFile,
        footer: &ParquetMetaData,
    ) -> Result<Batches> {
        let share = file.effective_size() as f64 / file.object_meta.size as f64;
        let few = (row_count(footer) as f64 * share) as usize / FEW_ROWS;
        let (passed, has_paid) = (Arc::new(AtomicUsize::new(0)), Arc::clone(&self.has_paid));
        let count = Arc::clone(&passed);
        let batches = self.read(file)?.inspect_ok(move |batch| {
            count.fetch_add(batch.num_rows(), Relaxed);
        });
        let end = stream::poll_fn(move |_| {
            has_paid.store(passed.load(Relaxed) <= few, Relaxed);
            Poll::Ready(None)
        });
        Ok(batches.chain(end).boxed())
    }
}

/// The reader tests rows that the operator above might never see, so no `part` of the filter may be able to fail.
fn is_harmless(part: &PhysicalExprRef, schema: &Schema) -> bool {
    let is_test_of =
        |values: Vec<&PhysicalExprRef>| values.iter().all(|value| never_fails(value, schema));
    match part.is::<DynamicFilterPhysicalExpr>() || part.is::<LikeExpr>() {
        true => is_test_of(part.children()),
        false => never_fails(part, schema),
    }
}
