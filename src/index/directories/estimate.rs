//! A table's size, scaled up from its samples.

use std::time::Duration;

use datafusion::arrow::array::new_empty_array;
use datafusion::arrow::datatypes::Field;
use datafusion::catalog::Session;
use datafusion::common::instant::Instant;
use datafusion::common::{Result, ScalarValue, Statistics};
use futures::future::join_all;

use super::layout::Layout;
use super::sample::Sample;
use crate::format::{FileStatistics, is_named_for};
use crate::io::FileStore;
use crate::keys::Bounds;
use crate::scan::{Estimate, TableMetadata};

/// The age at which a table is sampled again.
const MAX_AGE: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(super) struct SampledSize {
    pub(super) estimate: Estimate,
    /// For each level, the directories in one parent, and the files below one of them.
    pub(super) levels: Vec<(usize, usize)>,
    pub(super) statistics: Vec<Box<dyn FileStatistics>>,
    pub(super) is_empty: bool,
    pub(super) expiry: Instant,
}

impl SampledSize {
    /// The share of the table, from 0 to 1, that a few keys of a stored column are likely to skip.
    pub(super) fn clustering(&self, field: &Field) -> f64 {
        /// What a Bloom filter is taken to skip. That depends on the number of keys, which is not known yet.
        const BY_BLOOM_FILTER: f64 = 0.5;
        let bounds = Vec::from_iter(self.statistics.iter().filter_map(|file| file.bounds(field)));
        let by_bounds = Bounds::clustering(&bounds).unwrap_or(0.0);
        match self
            .statistics
            .iter()
            .any(|file| file.has_bloom_filter(field))
        {
            true => by_bounds.max(BY_BLOOM_FILTER),
            false => by_bounds,
        }
    }

    pub(super) async fn measure(
        session: &dyn Session,
        table: &TableMetadata,
        layout: &Layout,
        sample: &Sample,
    ) -> Result<Self> {
        let file_schema = table.schema.file_schema();
        let values = sample.values(layout).into_iter().zip(layout.columns());
        let values = values.map(|(values, column)| {
            ScalarValue::iter_to_array(values)
                .unwrap_or_else(|_| new_empty_array(&column.data_type))
        });

        let store = FileStore::try_new(&layout.location, session.runtime_env(), session.config())?;
        let mut files = sample.files(|name| is_named_for(table.format.stock(), name));
        if !session.config().collect_statistics() {
            files.clear();
        }
        let of_file = async |file| {
            let file = store.pin(file);
            let totals = table
                .format
                .statistics(session, &file, file_schema)
                .await
                .ok()?;
            Some((
                totals,
                table.format.sampled_statistics(session, &file).await,
            ))
        };
        let statistics = join_all(files.iter().map(of_file)).await;
        let (sizes, statistics): (Vec<_>, Vec<_>) = (files.iter().zip(statistics))
            .filter_map(|(file, statistics)| Some((file.size as f64, statistics?)))
            .unzip();
        let (totals, statistics): (Vec<_>, Vec<_>) = statistics.into_iter().unzip();
        let sampled = Statistics::try_merge_iter(&totals, file_schema);

        let fanouts = Vec::from_iter((0..layout.grammar.depth()).map(|level| sample.fanout(level)));
        let level = |at: usize| {
            let files = fanouts[at + 1..].iter().product::<f64>() * sample.files_per_partition();
            (fanouts[at].ceil() as usize, files.ceil() as usize)
        };
        let lifetime = if sample.is_empty() {
            Duration::ZERO
        } else {
            MAX_AGE
        };
        Ok(Self {
            estimate: Estimate {
                partitions: fanouts.iter().product(),
                values: values.collect(),
                files_per_partition: sample.files_per_partition(),
                bytes_per_partition: sample.bytes_per_partition(),
                sampled: sampled.unwrap_or_else(|_| Statistics::new_unknown(file_schema)),
                bounded_files: vec![],
                sampled_bytes: sizes.iter().sum(),
            },
            levels: (0..fanouts.len()).map(level).collect(),
            statistics: statistics.into_iter().flatten().collect(),
            is_empty: sample.is_empty(),
            expiry: Instant::now() + lifetime,
        })
    }
}
