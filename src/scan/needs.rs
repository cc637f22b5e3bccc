//! Chooses the few files that meet a [`Need`], such as those with the newest three rows.
//!
//! Partitions are taken in the need's order, and listed only when their turn comes. Those with
//! equal values in all the order's columns are one *rank*. An index cannot show whether a rank has any
//! rows, so its files are counted, until there are enough.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use futures::future::{join_all, try_join_all};
use futures::stream::{self};
use futures::{StreamExt, TryStreamExt};

use super::count::RowCounter;
use super::partition::{FilePages, Partition};
use super::partition_filter::PartitionFilter;
use crate::prunable::{Amount, Need};

/// The most ranks, or files of one rank, that are counted concurrently.
const MAX_WINDOW: usize = 32;

type Part = Arc<dyn Partition>;

pub(super) struct Search<'a> {
    pub(super) need: &'a Need,
    pub(super) root: &'a Arc<dyn Partition>,
    pub(super) filter: &'a Arc<PartitionFilter>,
    /// The number of partition columns.
    pub(super) columns: usize,
    pub(super) list_concurrency: usize,
    pub(super) read_concurrency: usize,
    pub(super) counter: RowCounter,
}

/// The files that the scan must read of one rank, and how many of their rows are known to count.
#[derive(Default)]
struct Found {
    files: Vec<PartitionedFile>,
    rows: usize,
}

impl Search<'_> {
    /// `listed` keeps the directories at which some number of columns is known, for other needs.
    pub(super) async fn files(
        &self,
        listed: &mut HashMap<usize, Vec<Part>>,
    ) -> Result<Vec<PartitionedFile>> {
        let need = self.need;
        let first_key = need.order.first().map(|(column, _)| column);
        let columns = need
            .per
            .iter()
            .chain(first_key)
            .max()
            .map_or(0, |last| last + 1);
        if need.order.is_empty() && columns > 0 && columns == self.columns {
            // Every directory is wanted, and one flat listing is cheaper than one of each.
            let files = self.root.files(self.filter).try_concat().await?;
            let groups = stream::iter(self.grouped(files, |file| &file.partition_values));
            let found = groups
                .map(|files| self.any_with_rows(files))
                .buffer_unordered(self.read_concurrency);
            return found.try_concat().await;
        }
        if let Entry::Vacant(entry) = listed.entry(columns) {
            let roots = vec![Arc::clone(self.root)];
            entry.insert(self.descend(roots, columns).await?);
        }
        let groups = self.grouped(listed[&columns].clone(), |dir| dir.values());
        let found = Vec::from_iter(groups.into_iter().map(|group| self.first_ranks(group)));
        stream::iter(found)
            .buffer_unordered(self.list_concurrency)
            .try_concat()
            .await
    }

    /// The surviving partitions below `start` at which the first `columns` are known.
    async fn descend(&self, mut start: Vec<Part>, columns: usize) -> Result<Vec<Part>> {
        while start
            .first()
            .is_some_and(|first| first.values().len() < columns)
        {
            let list = |at: usize| start[at].children(self.filter);
            let listings = stream::iter(0..start.len()).map(list);
            start = (listings
                .buffer_unordered(self.list_concurrency)
                .try_concat())
            .await?;
        }
        Ok(start)
    }

    fn grouped<T>(&self, items: Vec<T>, values: fn(&T) -> &[ScalarValue]) -> Vec<Vec<T>> {
        let mut groups: HashMap<Vec<ScalarValue>, Vec<T>> = HashMap::new();
        for item in items {
            let key = self.need.per.iter().map(|at| values(&item)[*at].clone());
            groups.entry(key.collect()).or_default().push(item);
        }
        groups.into_values().collect()
    }

    async fn any_with_rows(&self, files: Vec<PartitionedFile>) -> Result<Vec<PartitionedFile>> {
        // The scan can find out for itself whether a lone file has rows.
        if files.len() == 1 {
            return Ok(files);
        }
        Ok(self
            .count(stream::iter([Ok(files)]).boxed(), 1, false)
            .await?
            .files)
    }

    async fn first_ranks(&self, group: Vec<Part>) -> Result<Vec<PartitionedFile>> {
        let (mut missing, mut window, with_ties) = match self.need.amount {
            Amount::Values(count) => (count, count.min(MAX_WINDOW), false),
            Amount::Rows { count, with_ties } => (count, 1, with_ties),
        };
        let counts_values = matches!(self.need.amount, Amount::Values(_));
        // Directories that agree on some first keys of the order. The next in turn are last.
        let mut waiting = vec![(group, 0)];
        let mut files = vec![];
        while missing > 0 && !waiting.is_empty() {
            let mut counting = vec![];
            while counting.len() < window
                && let Some(rank) = self.next_rank(&mut waiting).await?
            {
                let filter = Arc::clone(self.filter);
                let pages = stream::iter(rank).flat_map(move |dir| dir.files(&filter));
                counting.push(self.count(
                    pages.boxed(),
                    if counts_values { 1 } else { missing },
                    with_ties,
                ));
            }
            for found in try_join_all(counting).await? {
                if missing > 0 {
                    missing = missing.saturating_sub(if counts_values {
                        found.rows.min(1)
                    } else {
                        found.rows
                    });
                    files.extend(found.files);
                }
            }
            window = MAX_WINDOW.min(2 * window);
        }
        Ok(files)
    }

    async fn next_rank(&self, waiting: &mut Vec<(Vec<Part>, usize)>) -> Result<Option<Vec<Part>>> {
        while let Some((directories, keys)) = waiting.pop() {
            let Some(&(column, options)) = self.need.order.get(keys) else {
                return Ok(Some(directories));
            };
            let mut directories = self.descend(directories, column + 1).await?;
            let order =
                |a: &Part, b: &Part| compare(&a.values()[column], &b.values()[column], options);
            directories.sort_by(order);
            let equal = directories.chunk_by(|a, b| order(a, b).is_eq());
            waiting.extend(equal.rev().map(|equal| (equal.to_vec(), keys + 1)));
        }
        Ok(None)
    }

    /// Counts files until they have `enough` rows. The rest are dropped, unless they tie.
    async fn count(&self, mut pages: FilePages, enough: usize, with_ties: bool) -> Result<Found> {
        let (mut found, mut window) = (Found::default(), 1);
        while (with_ties || found.rows < enough)
            && let Some(page) = pages.try_next().await?
        {
            let mut page = page.into_iter();
            while found.rows < enough && page.len() > 0 {
                let files: Vec<_> = page.by_ref().take(window).collect();
                let counts = join_all(Vec::from_iter(
                    files.iter().map(|file| self.counter.count(file, enough)),
                ))
                .await;
                for (file, count) in files.into_iter().zip(counts) {
                    // A file that cannot be counted is kept, and the scan reports its error.
                    if !matches!(count, Ok(0)) && (with_ties || found.rows < enough) {
                        found.rows += count.unwrap_or(0);
                        found.files.push(file);
                    }
                }
                window = MAX_WINDOW.min(2 * window);
            }
            found.files.extend(page.filter(|_| with_ties));
        }
        Ok(found)
    }
}

fn compare(a: &ScalarValue, b: &ScalarValue, options: SortOptions) -> Ordering {
    let (order, is_reversed) = match a.is_null() || b.is_null() {
        true => (a.is_null().cmp(&b.is_null()), options.nulls_first),
        false => (
            a.partial_cmp(b).unwrap_or(Ordering::Equal),
            options.descending,
        ),
    };
    if is_reversed { order.reverse() } else { order }
}
