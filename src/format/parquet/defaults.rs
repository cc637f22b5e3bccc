//! The values of columns that a file lacks, where its table says that they are not NULL.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::ScalarValue;

/// The extension of a `PartitionedFile`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Defaults {
    /// The keys are paths of names through structs: `["line", "qty"]`. Lists add nothing to a path, and maps add
    /// `key` or `value`.
    pub(crate) values: Arc<HashMap<Vec<String>, ScalarValue>>,
    /// The columns that have their default even if the file stores them.
    pub(crate) overriding: Vec<String>,
}

impl Defaults {
    pub(super) fn are_within(&self, column: &str) -> bool {
        self.values
            .keys()
            .any(|path| path.len() > 1 && path[0] == column)
    }
}
