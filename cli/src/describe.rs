//! The partition columns of a table that a statement describes.

use datafusion::datasource::listing::ListingTable;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{self, ObjectName};
use datafusion_dpp::{PartitionedListingTable, PrunableTable};

/// The table of `DESCRIBE` or `SHOW COLUMNS`.
pub(crate) fn described_table(statement: &Statement) -> Option<ObjectName> {
    let Statement::Statement(statement) = statement else {
        return None;
    };
    match statement.as_ref() {
        ast::Statement::ExplainTable { table_name, .. } => Some(table_name.clone()),
        ast::Statement::ShowColumns { show_options, .. } => {
            show_options.show_in.as_ref()?.parent_name.clone()
        }
        _ => None,
    }
}

/// Outermost first. `None` if the table has none.
pub(crate) async fn partition_columns(
    ctx: &SessionContext,
    name: ObjectName,
) -> Option<Vec<String>> {
    let name = object_name_to_table_reference(name, ctx.enable_ident_normalization()).ok()?;
    let table = ctx.table_provider(name).await.ok()?;
    let columns = if let Some(wrapped) = table.downcast_ref::<PrunableTable>() {
        wrapped.columns()
    } else {
        let typed = match table.downcast_ref::<PartitionedListingTable>() {
            Some(ours) => ours.table_partition_cols(),
            None => table
                .downcast_ref::<ListingTable>()?
                .options()
                .table_partition_cols
                .clone(),
        };
        typed.into_iter().map(|(name, _)| name).collect()
    };
    (!columns.is_empty()).then_some(columns)
}
