//! A test on its way down a plan.

use std::sync::Arc;

use datafusion::arrow::array::new_null_array;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::expressions::{
    Column, DynamicFilterPhysicalExpr, LambdaExpr, LambdaVariable,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, conjunction};
use datafusion::physical_expr_common::physical_expr::{fmt_sql, is_volatile};
use datafusion::physical_plan::ExecutionPlan;

use super::fallible::can_fail;
use crate::keys::{Columns, Condition};

/// Expressions by position. One that could not be followed is `None`.
pub(super) type Exprs = Vec<Option<PhysicalExprRef>>;

/// A test of one node's rows.
///
/// The invariant: rows that pass must come out as they did, while rows that fail may be dropped,
/// added or altered without changing the query's answer.
#[derive(Debug, Clone)]
pub(super) struct Trace {
    pub(super) condition: Condition,
    pub(super) operands: Exprs,
    pub(super) padded_rows: Vec<Columns>,
    /// Whether an operator on the way could fail on an added row, so that none may be added.
    pub(super) forbids_new_rows: bool,
    /// Whether such an operator sees results of groups, so that none may lose only some rows.
    pub(super) forbids_partial_groups: bool,
    /// Whether pruning by this test could add or alter rows, rather than only drop them.
    pub(super) may_invent_rows: bool,
    /// Set once the invariant is lost. The trace then goes on only to explain itself.
    pub(super) blocked_by: Option<String>,
}

impl Trace {
    pub(super) fn new(condition: Condition, operands: Exprs) -> Option<Self> {
        let unchecked = Self {
            condition,
            operands: vec![],
            padded_rows: vec![],
            forbids_new_rows: false,
            forbids_partial_groups: false,
            may_invent_rows: false,
            blocked_by: None,
        };
        unchecked.with_operands(operands)
    }

    /// The test that `predicate` makes of rows of `schema`.
    pub(super) fn of_predicate(predicate: &PhysicalExprRef, schema: &Schema) -> Option<Self> {
        let condition = Condition::of_predicate(Arc::clone(predicate), schema.fields().len());
        Self::new(condition.retain_filter(is_repeatable), columns_of(schema))
    }

    /// What is left of this test with other operands, if it still looks at a column.
    pub(super) fn with_operands(&self, mut operands: Exprs) -> Option<Self> {
        let condition = self
            .condition
            .weaken(|at| operands[at].is_some(), |_| true)?;
        for (at, operand) in operands.iter_mut().enumerate() {
            operand.take_if(|_| !condition.uses_operand(at));
        }
        let reads_a_column = operands
            .iter()
            .flatten()
            .any(|e| !collect_columns(e).is_empty());
        reads_a_column.then(|| Self {
            condition,
            operands,
            padded_rows: self.padded_rows.clone(),
            blocked_by: self.blocked_by.clone(),
            ..*self
        })
    }

    /// This test of a node's input, given the input expression for each output column.
    pub(super) fn through(&self, columns: &[Option<PhysicalExprRef>]) -> Option<Self> {
        self.with_operands(substitute_columns(&self.operands, columns))
    }

    /// This test without the keys that a source lacks.
    pub(super) fn with_keys(&self, keys: &Exprs) -> Option<Self> {
        let mut weakened = self.clone();
        weakened.condition = self.condition.weaken(|_| true, |at| keys[at].is_some())?;
        weakened.with_operands(self.operands.clone())
    }

    /// Notes that dropping a row of `schema` can bring forth a row with NULLs in its place.
    pub(super) fn padded(mut self, schema: &Schema) -> Option<Self> {
        let nulls = schema
            .fields()
            .iter()
            .map(|f| Some(new_null_array(f.data_type(), 1)));
        let row = Columns {
            arrays: nulls.collect(),
            len: 1,
        };
        self.padded_rows
            .push(Columns::evaluate(&self.operands, &row.into_batch().ok()?).ok()?);
        Some(self)
    }

    /// Notes that the tested rows are computed from groups of rows.
    pub(super) fn grouped(mut self) -> Self {
        self.forbids_partial_groups |= self.forbids_new_rows;
        self.may_invent_rows = true;
        self
    }

    /// Notes that the tested rows flow into `plan`.
    pub(super) fn below(mut self, plan: &Arc<dyn ExecutionPlan>) -> Self {
        self.forbids_new_rows = self.forbids_new_rows || can_fail(plan);
        self
    }

    pub(super) fn blocked(mut self, reason: impl Into<String>) -> Self {
        self.blocked_by.get_or_insert_with(|| reason.into());
        self
    }

    /// The test as SQL.
    pub(super) fn describe(&self, keys: &[Option<PhysicalExprRef>]) -> String {
        let sql = |expr: &PhysicalExprRef| fmt_sql(expr.as_ref()).to_string();
        let equalities = self.condition.equalities.iter().filter_map(|equality| {
            let operand = self.operands[equality.position].as_ref()?;
            let key = keys[equality.position].as_ref()?;
            let sign = if equality.null_equals_null {
                "<=>"
            } else {
                "="
            };
            Some(format!("{} {sign} {}", sql(operand), sql(key)))
        });
        let columns: Exprs = self.operands.iter().chain(keys).cloned().collect();
        let filter = substitute_columns(std::slice::from_ref(&self.condition.filter), &columns);
        let terms: Vec<_> = equalities.chain(filter.iter().flatten().map(sql)).collect();
        terms.join(" AND ")
    }
}

/// Both predicates, or the one that there is.
pub(super) fn both(
    predicates: impl IntoIterator<Item = PhysicalExprRef>,
) -> Option<PhysicalExprRef> {
    let mut predicates = predicates.into_iter().peekable();
    predicates.peek()?;
    Some(conjunction(predicates))
}

pub(super) fn column(schema: &Schema, index: usize) -> PhysicalExprRef {
    Arc::new(Column::new(schema.field(index).name(), index))
}

pub(super) fn columns_of(schema: &Schema) -> Exprs {
    (0..schema.fields().len())
        .map(|at| Some(column(schema, at)))
        .collect()
}

pub(super) fn substitute_columns(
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
pub(super) fn substitute(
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
pub(super) fn is_repeatable(expr: &PhysicalExprRef) -> bool {
    let is_bound_to_its_place = |e: &PhysicalExprRef| {
        Ok(e.is::<DynamicFilterPhysicalExpr>() || e.is::<LambdaExpr>() || e.is::<LambdaVariable>())
    };
    !is_volatile(expr) && matches!(expr.exists(is_bound_to_its_place), Ok(false))
}

/// Whether equal values of this type are alike in every way. `0.0` and `-0.0` are not.
pub(super) fn equal_means_identical(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => equal_means_identical(values),
        other => !other.is_floating() && !other.is_nested(),
    }
}
