//! A pruning filter on its way down a plan.

use std::sync::Arc;

use datafusion::arrow::array::new_null_array;
use datafusion::arrow::datatypes::Schema;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::fmt_sql;

use super::fallible::can_fail;
use super::side_effects::SideEffects;
use crate::keys::{
    Columns, Condition, Exprs, columns_of, is_repeatable, is_too_large, substitute_columns,
};
use crate::plan::Plan;

/// A pruning filter, restated over the rows of one node.
///
/// The invariant: rows that pass must come out of the node as they did, while rows that fail may be
/// dropped, added or altered without changing the query's answer. It holds at the join that the
/// filter comes from, which discards the rows that fail. Each step down must keep it.
#[derive(Debug, Clone)]
pub(crate) struct TracedFilter {
    pub(super) condition: Condition,
    pub(crate) operands: Exprs,
    /// See [`Self::padded`].
    pub(super) padded_rows: Vec<Columns>,
    pub(super) effects: SideEffects,
    /// Set once the invariant is lost. The filter then goes on only to explain itself.
    pub(super) blocked_by: Option<String>,
    /// Set for a filter on a scan's stored columns: the bytes that it is likely to skip.
    pub(super) skippable_bytes: Option<f64>,
    /// Set for a filter that tests each row of a scan's output: about how many there are.
    pub(super) tested_rows: Option<usize>,
}

impl TracedFilter {
    pub(crate) fn new(condition: Condition, operands: Exprs) -> Option<Self> {
        let unchecked = Self {
            condition,
            operands: vec![],
            padded_rows: vec![],
            effects: SideEffects::default(),
            blocked_by: None,
            skippable_bytes: None,
            tested_rows: None,
        };
        unchecked.with_operands(operands)
    }

    /// The filter that `predicate` makes of rows of `schema`.
    pub(super) fn of_predicate(predicate: &PhysicalExprRef, schema: &Schema) -> Option<Self> {
        let condition = Condition::of_predicate(Arc::clone(predicate), schema.fields().len());
        Self::new(condition.retain_filter(is_repeatable), columns_of(schema))
    }

    /// What is left of this filter with other operands, if it still looks at a column.
    pub(super) fn with_operands(&self, mut operands: Exprs) -> Option<Self> {
        let condition = self
            .condition
            .weaken(|at| operands[at].is_some(), |_| true)?;
        for (at, operand) in operands.iter_mut().enumerate() {
            operand.take_if(|_| !condition.uses_operand(at));
        }
        let mut blocked_by = self.blocked_by.clone();
        for operand in &mut operands {
            if let Some(large) = operand.take_if(|operand| is_too_large(operand)) {
                // One of its columns is enough to carry the explanation to the scan.
                let columns = collect_columns(&large).into_iter();
                *operand = columns.min_by_key(|c| c.index()).map(|c| Arc::new(c) as _);
                blocked_by
                    .get_or_insert_with(|| "blocked by an expression that is too large".into());
            }
        }
        let reads_a_column = operands
            .iter()
            .flatten()
            .any(|e| !collect_columns(e).is_empty());
        reads_a_column.then(|| Self {
            condition,
            operands,
            padded_rows: self.padded_rows.clone(),
            effects: self.effects,
            skippable_bytes: self.skippable_bytes,
            tested_rows: self.tested_rows,
            blocked_by,
        })
    }

    /// This filter of a node's input, given the input expression for each output column.
    pub(super) fn through(&self, columns: &[Option<PhysicalExprRef>]) -> Option<Self> {
        self.with_operands(substitute_columns(&self.operands, columns))
    }

    /// This filter without the keys that a source lacks.
    pub(super) fn with_keys(&self, keys: &Exprs) -> Option<Self> {
        let mut weakened = self.clone();
        weakened.condition = self.condition.weaken(|_| true, |at| keys[at].is_some())?;
        weakened.with_operands(self.operands.clone())
    }

    /// Notes that dropping a row of `schema` can bring forth a row with NULLs in its place.
    ///
    /// In `(a LEFT JOIN f) JOIN d ON coalesce(f.p, 0) = d.k`, pruning `p=5` turns its matches into
    /// rows with a NULL `p`, and those pass if `d` has the key 0. So the operands of the all-NULL
    /// row travel with the filter, which prunes only if its keys turn out to reject them.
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

    /// Notes that the filtered rows flow into `plan`.
    pub(super) fn below(mut self, plan: &Plan) -> Self {
        if self.effects.tolerates_new_rows() && can_fail(plan) {
            self.effects.pass_fallible_operator();
        }
        self
    }

    pub(super) fn blocked(mut self, reason: impl Into<String>) -> Self {
        self.blocked_by.get_or_insert_with(|| reason.into());
        self
    }

    /// The filter as SQL.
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
