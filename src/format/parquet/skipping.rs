//! Narrows one file to the rows that a [`KeyFilter`] may want, by ever finer and dearer evidence.
//!
//! | step | evidence | cost |
//! | --- | --- | --- |
//! | row groups | the footer's bounds | none |
//! | row groups | Bloom filters | a request |
//! | pages | the page index | a request |
//! | rows | the key column itself | reading that column twice |
//!
//! A step is taken only if it could save several times its cost, and has mostly paid in this scan so far.
//! One that fails skips nothing: if the fault is the file's or the store's, the reader will report it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::listing::{FileRange, PartitionedFile};
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, RowGroupAccess};
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderOptions, RowSelection, RowSelector};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::parquet::file::metadata::{PageIndexPolicy, RowGroupMetaData};

use super::evidence::{Evidence, StoredColumn};
use super::row_test::RowTest;
use crate::format::key_filter::KeyFilter;
use crate::keys::WantedValues;

/// The bytes that could be read in the time that one more request takes, on a disk and on a remote store.
const LOCAL_REQUEST: u64 = 64 << 10;
const REMOTE_REQUEST: u64 = 1 << 20;
/// A step must be able to save this many times its cost.
const MARGIN: u64 = 2;
/// With more keys than this in a row group's range, a Bloom filter would claim to have one by chance.
const MAX_BLOOM_KEYS: usize = 64;

pub(super) type OpenReader<'a> = dyn Fn() -> Result<Box<dyn AsyncFileReader>> + Send + Sync + 'a;

pub(super) struct Skipping<'a> {
    filter: &'a KeyFilter,
    evidence: Evidence,
    plan: ParquetAccessPlan,
}

impl<'a> Skipping<'a> {
    /// Starts from the row groups of `plan` that lie in `range`, and drops those that the footer rules out.
    pub(super) fn new(
        filter: &'a KeyFilter,
        evidence: Evidence,
        mut plan: ParquetAccessPlan,
        range: Option<&FileRange>,
    ) -> Self {
        for (at, group) in evidence.footer.row_groups().iter().enumerate() {
            if range.is_some_and(|range| !range.contains(first_offset(group))) {
                plan.skip(at);
            }
        }
        let mut this = Self {
            filter,
            evidence,
            plan,
        };
        let verdicts = this
            .columns()
            .filter_map(|(column, wanted)| wanted.may_be_in(&column.row_groups()?).ok());
        for keeps in Vec::from_iter(verdicts) {
            (0..keeps.len())
                .filter(|group| !keeps[*group])
                .for_each(|group| this.skip(group));
        }
        this
    }

    /// `file` as one byte range for each run of surviving row groups, which a stock scan can take too.
    pub(super) fn into_ranges(self, file: PartitionedFile) -> Vec<PartitionedFile> {
        let groups = self.evidence.footer.row_groups();
        let mut starts = Vec::from_iter(
            groups
                .iter()
                .enumerate()
                .map(|(at, g)| (first_offset(g), self.plan.should_scan(at))),
        );
        let size = file.object_meta.size as i64;
        starts.sort_unstable();
        let is_sound = starts.is_sorted_by(|a, b| a.0 < b.0)
            && starts.iter().all(|(start, _)| (0..size).contains(start));
        if !is_sound || starts.iter().all(|(_, is_kept)| *is_kept) {
            return vec![file];
        }
        starts.dedup_by_key(|(_, is_kept)| *is_kept);
        let ends = starts.iter().skip(1).map(|(start, _)| *start).chain([size]);
        let kept = starts.iter().zip(ends).filter(|((_, is_kept), _)| *is_kept);
        let ranges =
            Vec::from_iter(kept.map(|((start, _), end)| file.clone().with_range(*start, end)));
        self.filter
            .metrics
            .files_skipped
            .add(usize::from(ranges.is_empty()));
        ranges
    }

    /// Takes the further steps. The query reads the `needed` columns, and `is_remote` if each read is a request.
    pub(super) async fn into_plan(
        mut self,
        needed: &[&str],
        is_remote: bool,
        open: &OpenReader<'_>,
    ) -> ParquetAccessPlan {
        let schema = self.evidence.footer.file_metadata().schema_descr();
        let is_needed = |leaf: &usize| needed.contains(&schema.get_column_root(*leaf).name());
        let needed = Vec::from_iter((0..schema.num_columns()).filter(is_needed));
        let request = if is_remote {
            REMOTE_REQUEST
        } else {
            LOCAL_REQUEST
        };
        let pays = |this: &Self, cost: u64| this.bytes_left(&needed) >= MARGIN * (request + cost);
        let failures = [
            self.by_bloom_filters(&pays, open).await,
            self.by_pages(&pays, open).await,
            self.by_rows(&pays, is_remote, open).await,
        ];
        for error in failures.into_iter().filter_map(Result::err) {
            log::debug!("Keeping rows whose statistics cannot be read: {error}");
        }
        self.plan
    }

    async fn by_bloom_filters(&mut self, pays: &Pays<'_, 'a>, open: &OpenReader<'_>) -> Result<()> {
        let mut absent = vec![];
        for (column, wanted) in Vec::from_iter(self.columns()) {
            let Some(bounds) = column.bloom_filter(0).and_then(|_| column.row_groups()) else {
                continue;
            };
            let probes = self.plan.row_group_index_iter().filter_map(|group| {
                Some((
                    column.bloom_filter(group)?,
                    (group, wanted.few_in(&bounds, group, MAX_BLOOM_KEYS)?),
                ))
            });
            let (ranges, probes): (Vec<_>, Vec<_>) = probes.unzip();
            let cost = ranges.iter().map(|range| range.end - range.start).sum();
            if probes.is_empty()
                || !self
                    .filter
                    .tries(&self.filter.bloom_filters, pays(self, cost))
            {
                continue;
            }
            let (filters, known) = (open()?.get_byte_ranges(ranges).await?, absent.len());
            for (bytes, (group, keys)) in filters.iter().zip(&probes) {
                let lacks_all = column.lacks_all(&Sbbf::from_bytes(bytes)?, keys);
                absent.extend((lacks_all == Some(true)).then_some(*group));
            }
            self.filter
                .bloom_filters
                .note(probes.len(), probes.len() - (absent.len() - known));
        }
        absent.into_iter().for_each(|group| self.skip(group));
        Ok(())
    }

    async fn by_pages(&mut self, pays: &Pays<'_, 'a>, open: &OpenReader<'_>) -> Result<()> {
        let chunks = self
            .evidence
            .footer
            .row_groups()
            .iter()
            .flat_map(|group| group.columns());
        let lengths =
            chunks.flat_map(|chunk| [chunk.column_index_length(), chunk.offset_index_length()]);
        let cost: u64 = lengths.flatten().map(|length| length.max(0) as u64).sum();
        if cost == 0
            || self.rows_left() == 0
            || !self.filter.tries(&self.filter.pages, pays(self, cost))
        {
            return Ok(());
        }
        let with_index =
            ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional);
        self.evidence = Evidence::try_new(open()?.get_metadata(Some(&with_index)).await?)?;
        let mut selections = vec![];
        for (column, wanted) in self.columns() {
            for (group, pages) in self
                .plan
                .row_group_index_iter()
                .filter_map(|g| Some((g, column.pages(g)?)))
            {
                let selectors = wanted
                    .may_be_in(&pages)?
                    .into_iter()
                    .zip(pages.row_counts)
                    .map(|(keeps, rows)| RowSelector {
                        row_count: rows.unwrap_or(0) as usize,
                        skip: !keeps,
                    });
                selections.push((group, RowSelection::from_iter(selectors)));
            }
        }
        let before = self.rows_left();
        selections
            .into_iter()
            .for_each(|(group, rows)| self.select(group, rows));
        self.filter.pages.note(before, self.rows_left());
        Ok(())
    }

    /// This saves decoding the other columns. It saves fetching them too only if the page index is at hand.
    async fn by_rows(
        &mut self,
        pays: &Pays<'_, 'a>,
        is_remote: bool,
        open: &OpenReader<'_>,
    ) -> Result<()> {
        let footer = Arc::clone(&self.evidence.footer);
        let could_save = !is_remote
            || footer
                .page_index()
                .is_some_and(|index| index.has_offset_indexes());
        for test in RowTest::all_of(self.filter) {
            let Some(leaf) = self.evidence.column(test.field).map(|column| column.leaf) else {
                continue;
            };
            let cost = test
                .cost_factor()
                .map(|factor| factor * self.bytes_left(&[leaf]));
            let could_pay = could_save && cost.is_some_and(|cost| pays(self, cost));
            for group in self.plan.row_group_indexes() {
                if !self.filter.tries(&self.filter.rows, could_pay) {
                    continue;
                }
                let rows = self.selection(group);
                let passes = test
                    .of_rows(open()?, &footer, (group, leaf), rows.clone())
                    .await?;
                let passing = RowSelection::from_filters(&passes);
                let (before, after) = (rows.row_count(), passing.row_count());
                self.filter.rows.note(before, after);
                // Where most rows pass, leaving out the others costs more than decoding them.
                if before == after + passing.skipped_row_count()
                    && (2 * after <= before || self.filter.tries_everything)
                {
                    self.select(group, rows.and_then(&passing));
                }
            }
        }
        Ok(())
    }

    fn columns(&self) -> impl Iterator<Item = (StoredColumn<'_>, &WantedValues)> {
        (self.filter.columns().iter())
            .filter_map(|(field, wanted)| Some((self.evidence.column(field)?, wanted)))
    }

    fn selection(&self, group: usize) -> RowSelection {
        let rows = self.evidence.footer.row_group(group).num_rows().max(0) as usize;
        match &self.plan.inner()[group] {
            RowGroupAccess::Selection(selection) => selection.clone(),
            RowGroupAccess::Scan => vec![RowSelector::select(rows)].into(),
            RowGroupAccess::Skip => RowSelection::default(),
        }
    }

    fn rows_left(&self) -> usize {
        self.plan
            .row_group_index_iter()
            .map(|group| self.selection(group).row_count())
            .sum()
    }

    /// The stored size of some `leaves` in the row groups that are left.
    fn bytes_left(&self, leaves: &[usize]) -> u64 {
        let groups = self
            .plan
            .row_group_index_iter()
            .map(|group| self.evidence.footer.row_group(group));
        let chunks =
            groups.flat_map(|group| leaves.iter().filter_map(|leaf| group.columns().get(*leaf)));
        chunks
            .map(|chunk| chunk.compressed_size().max(0) as u64)
            .sum()
    }

    fn select(&mut self, group: usize, rows: RowSelection) {
        if rows.skipped_row_count() > 0 {
            self.plan.scan_selection(group, rows);
        }
        if !self.selection(group).selects_any() {
            self.skip(group);
        }
    }

    fn skip(&mut self, group: usize) {
        if self.plan.should_scan(group) {
            let metrics = &self.filter.metrics;
            let size = self.evidence.footer.row_group(group).compressed_size();
            metrics.row_groups_skipped.add(1);
            metrics.bytes_skipped.add(size.max(0) as usize);
            self.plan.skip(group);
        }
    }
}

/// Whether what is left to read is worth a step that reads so many bytes.
type Pays<'f, 'a> = dyn Fn(&Skipping<'a>, u64) -> bool + Send + Sync + 'f;

/// The place by which DataFusion assigns a row group to a byte range.
fn first_offset(group: &RowGroupMetaData) -> i64 {
    let first = group.columns().first();
    first.map_or(0, |chunk| {
        chunk
            .dictionary_page_offset()
            .unwrap_or(chunk.data_page_offset())
    })
}
