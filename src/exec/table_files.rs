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
    /// Whether the declared schema keeps some names of the sampled CSV headers and changes others.
    pub(crate) renames_some_columns: bool,
}

impl TableFiles {
    /// An option that the format's reader honours, but that its writer and serialised plans drop.
    pub(crate) fn option_for_reading_only(&self) -> Option<&'static str> {
        if let Some(csv) = self.format.downcast_ref::<CsvFormat>() {
            let terminator = csv.options().terminator.filter(|end| *end != b'\n');
            return terminator.map(|_| "format.terminator");
        }
        let json = self.format.downcast_ref::<JsonFormat>()?;
        (!json.options().newline_delimited).then_some("format.newline_delimited")
    }

    /// An option that a stock worker is not told, or that forbids cutting a file at any line.
    pub(crate) fn option_unknown_to_workers(&self, config: &ConfigOptions) -> Option<&'static str> {
        let spans_lines = self.format.downcast_ref::<CsvFormat>().is_some_and(|csv| {
            csv.options()
                .newlines_in_values
                .unwrap_or(config.catalog.newlines_in_values)
        });
        if self
            .format
            .compression_type()
            .is_some_and(|c| c.is_compressed())
        {
            Some("format.compression")
        } else if spans_lines {
            Some("format.newlines_in_values")
        } else {
            self.option_for_reading_only()
        }
    }
}
