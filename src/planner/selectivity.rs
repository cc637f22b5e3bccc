//! Estimates the share of rows that pass a filter.

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, InListExpr, IsNotNullExpr, IsNullExpr, Literal, NotExpr,
};
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};

use super::nodes::columns_in;
use super::size::{HALF, Size, number};

/// The share of rows that is taken to have one value, or NULL, where the number of values is not known.
const ONE_VALUE: f64 = 0.1;
/// The share that is taken to pass any other test.
const OTHER_TEST: f64 = 0.3;

impl Size {
    /// Each part of an `AND` sees the ranges that those before it have left. So of 0 to 999,
    /// `x >= 500 AND x < 510` keeps a half, and then a fiftieth of that.
    pub(super) fn filtered(mut self, predicate: &PhysicalExprRef) -> Self {
        let mut rows = self.rows;
        for part in split_conjunction(predicate) {
            let share = self.narrow(part);
            rows *= share;
            if let [at] = Vec::from_iter(columns_in([part]))[..]
                && let Some(values) = self.columns.get_mut(at)
            {
                values.distinct = (values.distinct * share).max(1.0);
            }
        }
        self.with_rows(rows)
    }

    fn share(&self, predicate: &PhysicalExprRef) -> f64 {
        self.clone().filtered(predicate).rows / self.rows
    }

    /// The share that passes one `test`, which also narrows its column's range.
    fn narrow(&mut self, test: &PhysicalExprRef) -> f64 {
        if let Some(binary) = test.downcast_ref::<BinaryExpr>() {
            let (left, right) = (binary.left(), binary.right());
            match binary.op() {
                Operator::Or => {
                    let (mut waiting, mut failing) = (vec![left, right], 1.0);
                    while let Some(part) = waiting.pop() {
                        match part
                            .downcast_ref::<BinaryExpr>()
                            .filter(|both| *both.op() == Operator::Or)
                        {
                            Some(both) => waiting.extend([both.left(), both.right()]),
                            None => failing *= 1.0 - self.share(part),
                        }
                    }
                    1.0 - failing
                }
                Operator::Eq => self.one_value(left),
                Operator::NotEq => (1.0 - self.one_value(left)).max(HALF),
                op => self.narrow_range(left, *op, right).unwrap_or(OTHER_TEST),
            }
        } else if let Some(list) = test.downcast_ref::<InListExpr>() {
            let missed = (1.0 - self.one_value(list.expr())).powf(list.len() as f64);
            if list.negated() { missed } else { 1.0 - missed }
        } else if let Some(not) = test.downcast_ref::<NotExpr>() {
            (1.0 - self.share(not.arg())).max(ONE_VALUE)
        } else if test.is::<IsNotNullExpr>() {
            1.0 - ONE_VALUE
        } else if test.is::<IsNullExpr>() {
            // After an outer join, this asks for the rows without a match, which may be most.
            HALF
        } else {
            OTHER_TEST
        }
    }

    fn one_value(&self, expr: &PhysicalExprRef) -> f64 {
        let dense = self.values(expr).filter(|(_, values)| values.is_dense);
        dense.map_or(ONE_VALUE, |(_, values)| 1.0 / values.distinct)
    }

    fn narrow_range(
        &mut self,
        column: &PhysicalExprRef,
        op: Operator,
        limit: &PhysicalExprRef,
    ) -> Option<f64> {
        let ((at, values), limit) = (
            self.values(column)?,
            number(limit.downcast_ref::<Literal>()?.value())?,
        );
        let (low, high) = values.range?;
        let limit = limit.clamp(low, high);
        let kept = match op {
            Operator::Lt | Operator::LtEq => (low, limit),
            Operator::Gt | Operator::GtEq => (limit, high),
            _ => return None,
        };
        self.columns[at].range = Some(kept);
        // The bounds come from samples, so even a limit beyond them is taken to leave one value.
        let step = if values.is_dense {
            1.0
        } else {
            (high - low) / 100.0
        };
        Some((kept.1 - kept.0 + step) / (high - low + step)).filter(|share| share.is_finite())
    }
}
