//! Restating expressions over other columns.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{
    Column, DynamicFilterPhysicalExpr, LambdaExpr, LambdaVariable, Literal,
};
use datafusion::physical_expr_common::physical_expr::is_volatile;

/// Expressions by position. One that could not be followed is `None`.
pub(crate) type Exprs = Vec<Option<PhysicalExprRef>>;

/// The most parts, other than literals, that a restated expression may have.
const MAX_PARTS: usize = 500;

pub(crate) fn column(schema: &Schema, index: usize) -> PhysicalExprRef {
    Arc::new(Column::new(schema.field(index).name(), index))
}

pub(crate) fn columns_of(schema: &Schema) -> Exprs {
    (0..schema.fields().len())
        .map(|at| Some(column(schema, at)))
        .collect()
}

pub(crate) fn substitute_columns(
    exprs: &[Option<PhysicalExprRef>],
    columns: &[Option<PhysicalExprRef>],
) -> Exprs {
    let lookup =
        |expr: &PhysicalExprRef| columns.get(expr.downcast_ref::<Column>()?.index())?.clone();
    exprs
        .iter()
        .map(|expr| substitute(expr.as_ref()?, &lookup))
        .collect()
}

/// Rewrites the outermost parts of `expr` that `replace` knows. `None` if a column is left over.
pub(crate) fn substitute(
    expr: &PhysicalExprRef,
    replace: &impl Fn(&PhysicalExprRef) -> Option<PhysicalExprRef>,
) -> Option<PhysicalExprRef> {
    if let Some(replacement) = replace(expr) {
        return Some(replacement);
    }
    if expr.is::<Column>() {
        return None;
    }
    let children = expr.children();
    if children.is_empty() {
        return Some(Arc::clone(expr));
    }
    let children = children.into_iter().map(|child| substitute(child, replace));
    Arc::clone(expr)
        .with_new_children(children.collect::<Option<_>>()?)
        .ok()
}

/// Whether `expr` gives the same value when it is evaluated elsewhere, on renumbered columns.
pub(crate) fn is_repeatable(expr: &PhysicalExprRef) -> bool {
    let is_bound_to_its_place = |e: &PhysicalExprRef| {
        Ok(e.is::<DynamicFilterPhysicalExpr>() || e.is::<LambdaExpr>() || e.is::<LambdaVariable>())
    };
    !is_volatile(expr) && matches!(expr.exists(is_bound_to_its_place), Ok(false))
}

/// Whether equal values of this type are alike in every way. `0.0` and `-0.0` are not.
pub(crate) fn equal_means_identical(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => equal_means_identical(values),
        other => !other.is_floating() && !other.is_nested(),
    }
}

/// An expression that uses a column three times triples with each projection of its kind that it
/// passes, so there has to be an end.
pub(crate) fn is_too_large(expr: &PhysicalExprRef) -> bool {
    let mut parts = 0;
    let count = |part: &PhysicalExprRef| {
        parts += usize::from(!part.is::<Literal>());
        Ok(parts > MAX_PARTS)
    };
    !matches!(expr.exists(count), Ok(false))
}
