//! A dynamic filter bounds structs and lists by another order than it compares them in, once one
//! of them has a NULL inside. Between `{3, 1}` and `{NULL, 1}` it then lets nothing pass.

use datafusion::arrow::datatypes::Schema;
use datafusion::physical_expr::PhysicalExprRef;

pub(super) fn compares_nested_values(filter: &PhysicalExprRef, input: &Schema) -> bool {
    let is_nested =
        |operand: &&PhysicalExprRef| operand.data_type(input).is_ok_and(|t| t.is_nested());
    filter.children().iter().any(is_nested)
}
