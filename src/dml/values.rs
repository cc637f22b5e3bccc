//! Where the values of a write come from, and what must hold before they are cast to a column.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, LogicalPlan, Volatility, lit};

use crate::keys::value_type;
use crate::scan::TableMetadata;
use crate::write::STORED_EXACTLY;

/// The SQL planner gives each column as `CAST(source AS type) AS name`. This is the source.
pub(super) fn source_of(column: &Expr) -> &Expr {
    match column {
        Expr::Alias(alias) => source_of(&alias.expr),
        Expr::Cast(cast) => &cast.expr,
        other => other,
    }
}

/// `stored`, which is the `given` value cast to the `field`. If nobody chose that type, it fails where the two differ.
pub(super) fn stored_as(
    stored: Expr,
    given: &Expr,
    input: &LogicalPlan,
    field: &Field,
    table: &TableMetadata,
) -> Result<Expr> {
    let own = given.get_type(input.schema())?;
    // Nobody means the clock's last digits.
    let reads_clock = |part: &Expr| {
        Ok(
            matches!(part, Expr::ScalarFunction(call) if call.args.is_empty() && call.func.signature().volatility == Volatility::Stable),
        )
    };
    let is_now = || {
        matches!(
            (&own, field.data_type()),
            (DataType::Timestamp(..), DataType::Timestamp(..))
                | (
                    DataType::Time64(_),
                    DataType::Time32(_) | DataType::Time64(_)
                )
        ) && sources(given, input)
            .iter()
            .all(|(value, _)| value.exists(reads_clock).unwrap_or(false))
    };
    if own == *field.data_type()
        || own.is_null()
        || !table.inferred.unchosen.contains(field.name())
        || is_now()
    {
        return Ok(stored);
    }
    Ok(STORED_EXACTLY.call(vec![stored, given.clone(), lit(field.name())]))
}

/// If the `field` is text, the type of the values that it is `given`, unless they are text too.
pub(super) fn text_origin(given: &Expr, input: &LogicalPlan, field: &Field) -> Option<DataType> {
    // The planner has cast a `VALUES` to the table's types already, so this looks at its cells too.
    let cells = sources(given, input)
        .into_iter()
        .filter(|(_, node)| matches!(node, LogicalPlan::Values(_)));
    let mut types = [(given, input)]
        .into_iter()
        .chain(cells.map(|(cell, node)| (source_of(cell), node)));
    value_type(field.data_type()).is_string().then_some(())?;
    types.find_map(|(value, node)| {
        value
            .get_type(node.schema())
            .ok()
            .filter(|own| !value_type(own).is_string() && !own.is_null())
    })
}

/// The expressions that compute a `value` over the `input`, each with its node. Nodes that only pass a column on are looked through.
pub(super) fn sources<'a>(
    value: &'a Expr,
    input: &'a LogicalPlan,
) -> Vec<(&'a Expr, &'a LogicalPlan)> {
    let place_of = |value: &Expr, input: &LogicalPlan| {
        input.schema().maybe_index_of_column(value.try_as_col()?)
    };
    let (mut found, mut places) = (
        vec![],
        Vec::from_iter(place_of(value, input).map(|at| (input, at))),
    );
    if places.is_empty() {
        found.push((value, input));
    }
    while let Some((node, at)) = places.pop() {
        match node {
            LogicalPlan::Values(values) => {
                found.extend(values.values.iter().map(|row| (&row[at], node)))
            }
            LogicalPlan::Projection(columns) => {
                let column = match &columns.expr[at] {
                    Expr::Alias(named) => &named.expr,
                    column => column,
                };
                match place_of(column, &columns.input) {
                    Some(at) => places.push((&columns.input, at)),
                    None => found.push((column, &columns.input)),
                }
            }
            LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Limit(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::Distinct(Distinct::All(_))
            | LogicalPlan::Union(_) => {
                places.extend(node.inputs().into_iter().map(|input| (input, at)))
            }
            _ => found.push((value, input)),
        }
    }
    found
}
