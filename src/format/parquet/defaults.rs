//! The values of columns that a file lacks, where its table says that they are not NULL.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::ScalarValue;

/// The extension of a `PartitionedFile`. The keys are paths of names through structs: `["line", "qty"]`.
/// Lists add nothing to a path, and maps add `key` or `value`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Defaults(pub(crate) Arc<HashMap<Vec<String>, ScalarValue>>);

impl Defaults {
    pub(super) fn are_within(&self, column: &str) -> bool {
        self.0
            .keys()
            .any(|path| path.len() > 1 && path[0] == column)
    }
}
