//! What the scans of one table share.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;

use crate::layout::{Layout, ListingCache};

#[derive(Debug)]
pub(crate) struct TableFiles {
    pub(crate) layout: Arc<Layout>,
    pub(crate) format: Arc<dyn FileFormat>,
    pub(crate) listings: Arc<ListingCache>,
    /// Whether the file columns came from the files, not from the user.
    pub(crate) schema_inferred: bool,
    /// What the sampled CSV headers call each declared column, where they have it.
    pub(crate) header_names: Vec<Option<String>>,
}

/// An option that the format's reader honours, but that its writer and serialised plans drop.
pub(crate) fn option_for_reading_only(format: &dyn FileFormat) -> Option<&'static str> {
    if let Some(csv) = format.downcast_ref::<CsvFormat>() {
        let terminator = csv.options().terminator.filter(|end| *end != b'\n');
        return terminator.map(|_| "format.terminator");
    }
    let json = format.downcast_ref::<JsonFormat>()?;
    (!json.options().newline_delimited).then_some("format.newline_delimited")
}

/// An option that a stock worker is not told, or that forbids cutting a file at any line.
pub(crate) fn option_unknown_to_workers(
    format: &dyn FileFormat,
    config: &ConfigOptions,
) -> Option<&'static str> {
    let csv = format.downcast_ref::<CsvFormat>().map(CsvFormat::options);
    let by_default = config.catalog.newlines_in_values;
    if format.compression_type().is_some_and(|c| c.is_compressed()) {
        Some("format.compression")
    } else if csv.is_some_and(|csv| csv.newlines_in_values.unwrap_or(by_default)) {
        Some("format.newlines_in_values")
    } else if csv.is_some_and(|csv| csv.terminator.is_some()) {
        // Even a line feed, since by default a carriage return ends a record too.
        Some("format.terminator")
    } else {
        option_for_reading_only(format)
    }
}
