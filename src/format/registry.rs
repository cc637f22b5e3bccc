//! The formats that this crate knows, and the file names that stand for them.

use std::sync::Arc;

use datafusion::common::config::TableOptions;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;

use super::csv::CSV;
use super::interface::{Format, FormatKind};
use super::json::JSON;
use super::other::OtherFormat;
use super::parquet::PARQUET;

/// The first is assumed for files whose names say nothing, as Hive's do not.
pub(super) const KINDS: [FormatKind; 3] = [PARQUET, CSV, JSON];

/// Our side of one of DataFusion's formats.
pub(crate) fn for_stock_format(stock: &Arc<dyn FileFormat>) -> Box<dyn Format> {
    let known = KINDS.iter().find_map(|kind| (kind.adopt)(stock));
    known.unwrap_or_else(|| Box::new(OtherFormat(Arc::clone(stock))))
}

/// The format that most of `names` stand for, compressed as the first of those is.
pub(crate) fn by_file_names<'a>(
    names: impl Iterator<Item = &'a str>,
    defaults: TableOptions,
) -> Arc<dyn FileFormat> {
    let mut votes = KINDS.map(|_| (0, None));
    for name in names {
        let (ending, compression) = ending_of(name);
        // A stray `notes.csv` must not outvote Hive's `000000_0`.
        let kind = KINDS.iter().position(|k| k.endings.contains(&&*ending));
        if let Some(kind) = kind.or(ending.is_empty().then_some(0)) {
            votes[kind].0 += 1;
            votes[kind].1.get_or_insert(compression);
        }
    }
    let winner = (0..KINDS.len()).rev().max_by_key(|kind| votes[*kind].0);
    let winner = winner.unwrap_or(0);
    let compression = votes[winner].1.unwrap_or(FileCompressionType::UNCOMPRESSED);
    (KINDS[winner].create)(defaults, compression)
}

/// Whether a file called `name` says that it is of `format`.
pub(crate) fn is_named_for(format: &Arc<dyn FileFormat>, name: &str) -> bool {
    let (ending, _) = ending_of(name);
    let kind = KINDS.iter().find(|kind| kind.endings.contains(&&*ending));
    kind.map_or(ending == format.get_ext(), |k| (k.adopt)(format).is_some())
}

/// `sales` for `sales.csv.gz`, and `None` for a file of no known format.
pub(crate) fn stem_of_data_file(name: &str) -> Option<&str> {
    let (ending, compression) = ending_of(name);
    KINDS.iter().find(|kind| kind.endings.contains(&&*ending))?;
    name.rsplitn(2 + usize::from(compression.is_compressed()), '.')
        .last()
}

/// `("csv", GZIP)` for `Sales.CSV.gz`.
pub(crate) fn ending_of(name: &str) -> (String, FileCompressionType) {
    let name = name.to_lowercase();
    let compressions = [
        (".gz", FileCompressionType::GZIP),
        (".bz2", FileCompressionType::BZIP2),
        (".xz", FileCompressionType::XZ),
        (".zst", FileCompressionType::ZSTD),
    ];
    let (name, compression) = (compressions.into_iter())
        .find_map(|(suffix, compression)| Some((name.strip_suffix(suffix)?, compression)))
        .unwrap_or((&name, FileCompressionType::UNCOMPRESSED));
    let ending = name.rsplit_once('.').unwrap_or_default().1;
    (ending.to_owned(), compression)
}
