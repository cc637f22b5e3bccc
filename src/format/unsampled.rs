//! The error for a column or a value that an inferred schema has no room for.
//!
//! It is fixed by opening the table again, with that file among its samples.

use std::fmt::Display;

use datafusion::common::{DataFusionError, exec_datafusion_err};

const ADVICE: &str = "The samples did not show this. Declare the schema, or sample more with the \
    table options 'dpp.merge_schemas' and, for text, 'format.schema_infer_max_rec'";

pub(super) fn unsampled(finding: impl Display) -> DataFusionError {
    exec_datafusion_err!("{}", with_advice(finding))
}

pub(super) fn with_advice(finding: impl Display) -> String {
    format!("{finding}. {ADVICE}")
}

/// The error is known by its words, since Parquet's row filter and serde keep only an error's text.
pub(crate) fn is_unsampled(error: &DataFusionError) -> bool {
    error.to_string().contains(ADVICE)
}
