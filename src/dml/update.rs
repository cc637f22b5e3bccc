//! `UPDATE`.

use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{LogicalPlan, lit};

use super::changes::{Action, Changed, name_and_condition};
use super::values::source_of;
use crate::format::Wanted;
use crate::index::Intent;
use crate::scan::ROW;
use crate::table::PartitionedListingTable;

/// `input` is as the SQL planner has made it: a new value for each of the table's columns, above the rows that match.
pub(super) fn plan_update(
    table: &PartitionedListingTable,
    input: &LogicalPlan,
) -> Result<LogicalPlan> {
    let LogicalPlan::Projection(columns) = input else {
        return internal_err!("An UPDATE has no list of columns");
    };
    let (name, condition) = name_and_condition(&columns.input)?;
    let changed = Changed {
        table,
        name,
        intent: Intent::Update,
    };
    let values = columns.schema.fields().iter().zip(&columns.expr);
    let values = values.map(|(field, value)| (field.name().clone(), source_of(value).clone()));
    let set = values.filter(|(name, value)| value.try_as_col().is_none_or(|old| old.name != *name));
    let rows = changed.scan(Wanted::Everything)?.filter(condition)?;
    changed.plan(
        rows,
        vec![(lit(true), Action::Update(set.collect()))],
        changed.column(ROW),
    )
}
