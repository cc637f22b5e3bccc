//! A filter together with its keys.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;

use super::condition::Condition;
use super::domain::Domain;
use super::exprs::Exprs;
use super::set::Keys;

#[derive(Debug, Clone)]
pub(crate) struct KeyedFilter {
    pub(crate) condition: Condition,
    /// Over a table's columns.
    pub(crate) operands: Exprs,
    pub(crate) keys: Arc<Keys>,
}

impl KeyedFilter {
    /// The values of a `column` of `table` that all `filters` leave. `None` if they leave any.
    pub(crate) fn domain(filters: &[Self], table: &Schema, column: usize) -> Option<Domain> {
        let each = filters
            .iter()
            .filter_map(|f| Domain::of(&f.condition, &f.operands, &f.keys, table, column));
        each.reduce(|a, b| a.intersect(&b))
    }
}
