//! What a pruned row and a source row must satisfy to match.

use std::sync::Arc;

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr::utils::collect_columns;

/// A condition between *operands*, which come from the side to prune, and *keys*, which come
/// from the source. Both are known by position, and keep it when the condition is weakened.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Condition {
    /// The first operands and keys, compared pairwise as one tuple.
    pub(crate) equalities: Vec<Equality>,
    /// A predicate whose columns are all the operands followed by all the keys.
    pub(crate) filter: Option<PhysicalExprRef>,
    pub(crate) operand_count: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Equality {
    /// The position of both the operand and the key.
    pub(crate) position: usize,
    pub(crate) null_equals_null: bool,
}

impl Condition {
    /// A condition on the operands alone.
    pub(crate) fn of_predicate(predicate: PhysicalExprRef, operand_count: usize) -> Self {
        Self {
            equalities: vec![],
            filter: Some(predicate),
            operand_count,
        }
    }

    /// What this condition implies about some of its operands and keys, if anything.
    pub(crate) fn weaken(
        &self,
        has_operand: impl Fn(usize) -> bool,
        has_key: impl Fn(usize) -> bool,
    ) -> Option<Self> {
        let has_column = |index: usize| match index.checked_sub(self.operand_count) {
            Some(key) => has_key(key),
            None => has_operand(index),
        };
        let is_known =
            |leaf: &PhysicalExprRef| collect_columns(leaf).iter().all(|c| has_column(c.index()));
        let equalities = self.equalities.iter().copied();
        let weakened = Self {
            equalities: equalities
                .filter(|e| has_operand(e.position) && has_key(e.position))
                .collect(),
            filter: self.filter.as_ref().and_then(|f| implied(f, &is_known)),
            operand_count: self.operand_count,
        };
        let tests_something = (0..self.operand_count).any(|at| weakened.uses_operand(at));
        tests_something.then_some(weakened)
    }

    /// The same condition without the parts of its filter that `is_allowed` rejects.
    pub(crate) fn retain_filter(mut self, is_allowed: impl Fn(&PhysicalExprRef) -> bool) -> Self {
        self.filter = self.filter.and_then(|filter| implied(&filter, &is_allowed));
        self
    }

    pub(crate) fn uses_operand(&self, position: usize) -> bool {
        self.is_equality(position) || self.filter_uses(position)
    }

    pub(crate) fn uses_key(&self, position: usize) -> bool {
        self.is_equality(position) || self.filter_uses(self.operand_count + position)
    }

    pub(crate) fn is_equality(&self, position: usize) -> bool {
        self.equalities.iter().any(|e| e.position == position)
    }

    fn filter_uses(&self, column: usize) -> bool {
        let uses = |filter| collect_columns(filter).iter().any(|c| c.index() == column);
        self.filter.as_ref().is_some_and(uses)
    }
}

/// A predicate that holds wherever `predicate` does, made of the leaves that pass `is_allowed`.
fn implied(
    predicate: &PhysicalExprRef,
    is_allowed: &impl Fn(&PhysicalExprRef) -> bool,
) -> Option<PhysicalExprRef> {
    if is_allowed(predicate) {
        return Some(Arc::clone(predicate));
    }
    let binary = predicate.downcast_ref::<BinaryExpr>()?;
    let op = *binary.op();
    if !matches!(op, Operator::And | Operator::Or) {
        return None;
    }
    match (
        implied(binary.left(), is_allowed),
        implied(binary.right(), is_allowed),
    ) {
        (Some(left), Some(right)) => Some(Arc::new(BinaryExpr::new(left, op, right))),
        (left, right) if op == Operator::And => left.or(right),
        _ => None,
    }
}
