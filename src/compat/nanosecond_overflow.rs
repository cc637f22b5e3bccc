//! Dates, and times of different units, are compared as nanoseconds, which end in the year 2262. So
//! `seen < valid_to` fails on the `9999-12-31` that stands for "for ever".
//!
//! Such a comparison is made in microseconds where that gives the same answer. Beside real
//! nanoseconds, a time out of their range becomes their first or last.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::expr::{Between, InList};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit, try_cast, when,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::expressions::is_comparison;
use super::expressions::rewrite_expressions;

/// It runs after the casts to nanoseconds are added, and before those of constants are evaluated.
#[derive(Debug)]
pub(super) struct CompareInMicroseconds;

impl OptimizerRule for CompareInMicroseconds {
    fn name(&self) -> &str {
        "compare_in_microseconds"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        node: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let mut has_cast = false;
        node.apply_expressions(|expr| {
            has_cast |= expr.exists(|part| Ok(cast_to_nanoseconds(part).is_some()))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if !has_cast {
            return Ok(Transformed::no(node));
        }
        let schema = Arc::new(merge_schema(&node.inputs()));
        let context = SimplifyContext::builder()
            .with_config_options(config.options())
            .with_query_execution_start_time(config.query_execution_start_time());
        let sides = Sides {
            schema: &schema,
            constants: ExprSimplifier::new(context.build()),
        };
        let mut node = rewrite_expressions(node, &|expr| {
            Ok(sides
                .comparison(&expr)
                .map_or(Transformed::no(expr), Transformed::yes))
        })?;
        let (keys, times) = match &mut node.data {
            LogicalPlan::Join(join) => (&mut join.on, None),
            LogicalPlan::AsOfJoin(join) => (&mut join.on, Some(join.match_condition.as_mut())),
            _ => return Ok(node),
        };
        let keys = keys
            .iter_mut()
            .map(|(left, right)| (left, Operator::Eq, right));
        for (left, op, right) in
            keys.chain(times.map(|times| (&mut times.left, times.op, &mut times.right)))
        {
            if let Some(safe) = sides.aligned(left, op, right) {
                ((*left, *right), node.transformed) = (safe, true);
            }
        }
        Ok(node)
    }
}

struct Sides<'a> {
    schema: &'a DFSchema,
    constants: ExprSimplifier,
}

impl Sides<'_> {
    fn comparison(&self, expr: &Expr) -> Option<Expr> {
        use Operator::{GtEq, LtEq};
        let compare = |left, op, right| {
            let (left, right) = self.aligned(left, op, right)?;
            Some(binary_expr(left, op, right))
        };
        match expr {
            Expr::BinaryExpr(both) if is_comparison(both.op) => {
                compare(&both.left, both.op, &both.right)
            }
            Expr::Between(Between {
                expr,
                negated,
                low,
                high,
            }) => {
                let (above, below) = (compare(expr, GtEq, low), compare(expr, LtEq, high));
                above.as_ref().or(below.as_ref())?;
                let plain =
                    |op, bound: &Expr| binary_expr(expr.as_ref().clone(), op, bound.clone());
                let within = above
                    .unwrap_or_else(|| plain(GtEq, low))
                    .and(below.unwrap_or_else(|| plain(LtEq, high)));
                Some(if *negated { !within } else { within })
            }
            Expr::InList(InList {
                expr,
                list,
                negated,
            }) => {
                let value = self.in_microseconds(expr)?;
                let list = list.iter().map(|item| self.in_microseconds(item));
                Some(value.in_list(list.collect::<Option<_>>()?, *negated))
            }
            _ => None,
        }
    }

    /// Sides that compare as `left` and `right` do, and cannot overflow.
    fn aligned(&self, left: &Expr, op: Operator, right: &Expr) -> Option<(Expr, Expr)> {
        match (self.in_microseconds(left), self.in_microseconds(right)) {
            (Some(left), Some(right)) => Some((left, right)),
            (Some(coarse), None) => self.beside_nanoseconds(coarse, op, right),
            (None, Some(coarse)) => {
                let (coarse, fine) = self.beside_nanoseconds(coarse, op.swap()?, left)?;
                Some((fine, coarse))
            }
            (None, None) => {
                let sides = (self.within_range(left)?, self.within_range(right)?);
                Some(sides).filter(|sides| (&sides.0, &sides.1) != (left, right))
            }
        }
    }

    /// `expr` in microseconds, if it is in nanoseconds only by a cast.
    fn in_microseconds(&self, expr: &Expr) -> Option<Expr> {
        if let Expr::ScalarFunction(call) = expr
            && CHOOSERS.contains(&call.name())
        {
            let arguments = call
                .args
                .iter()
                .map(|argument| self.in_microseconds(argument));
            return Some(call.func.call(arguments.collect::<Option<_>>()?));
        }
        let (inner, zone) = cast_to_nanoseconds(expr)?;
        let has_no_nanoseconds = |text: &str| {
            let fraction = text.split_once('.').unwrap_or_default().1;
            fraction.bytes().take_while(u8::is_ascii_digit).count() <= 6
        };
        let coarse = match inner.get_type(self.schema).ok()? {
            DataType::Timestamp(TimeUnit::Nanosecond, _) => self.in_microseconds(inner)?,
            DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => inner.clone(),
            _ if has_no_nanoseconds(inner.as_literal()?.try_as_str()??) => inner.clone(),
            _ => return None,
        };
        let wanted = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
        coarse.cast_to(&wanted, self.schema).ok()
    }

    fn beside_nanoseconds(&self, coarse: Expr, op: Operator, fine: &Expr) -> Option<(Expr, Expr)> {
        let nanoseconds = fine.get_type(self.schema).ok()?;
        let DataType::Timestamp(TimeUnit::Nanosecond, zone) = &nanoseconds else {
            return None;
        };
        let micros = |value| lit(ScalarValue::TimestampMicrosecond(Some(value), zone.clone()));
        // A constant such as `now()` is rounded, so that statistics can still be compared with it.
        let constant = (!fine.any_column_refs()).then(|| self.constants.simplify(fine.clone()));
        if let Some(Ok(Expr::Literal(ScalarValue::TimestampNanosecond(Some(value), _), _))) =
            constant
        {
            let (floor, is_whole) = (value.div_euclid(1000), value % 1000 == 0);
            match op {
                _ if is_whole => return Some((coarse, micros(floor))),
                Operator::Gt | Operator::LtEq => return Some((coarse, micros(floor))),
                Operator::Lt | Operator::GtEq => return Some((coarse, micros(floor + 1))),
                _ => {}
            }
        }
        Some((clamped(coarse, zone)?, self.within_range(fine)?))
    }

    /// `expr`, which may choose among times as `coalesce(valid_to, now())` does, with each clamped.
    fn within_range(&self, expr: &Expr) -> Option<Expr> {
        match expr {
            Expr::ScalarFunction(call) if CHOOSERS.contains(&call.name()) => {
                let arguments = call.args.iter().map(|argument| self.within_range(argument));
                Some(call.func.call(arguments.collect::<Option<_>>()?))
            }
            _ => match cast_to_nanoseconds(expr).zip(self.in_microseconds(expr)) {
                Some(((_, zone), coarse)) => clamped(coarse, zone),
                None => Some(expr.clone()),
            },
        }
    }
}

/// Functions that return one of their arguments.
const CHOOSERS: [&str; 3] = ["coalesce", "greatest", "least"];

/// The microseconds `coarse` as nanoseconds, or as the first or last of those.
fn clamped(coarse: Expr, zone: &Option<Arc<str>>) -> Option<Expr> {
    let epoch = || lit(ScalarValue::TimestampMicrosecond(Some(0), zone.clone()));
    let end = |value| lit(ScalarValue::TimestampNanosecond(Some(value), zone.clone()));
    let nearest_end = when(coarse.clone().gt(epoch()), end(i64::MAX))
        .when(coarse.clone().lt(epoch()), end(i64::MIN))
        .end();
    let in_range = try_cast(
        coarse,
        DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()),
    );
    Some(coalesce(vec![in_range, nearest_end.ok()?]))
}

/// What `expr` casts to nanoseconds, and in which zone.
fn cast_to_nanoseconds(expr: &Expr) -> Option<(&Expr, &Option<Arc<str>>)> {
    let Expr::Cast(cast) = expr else { return None };
    match cast.field.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => Some((&cast.expr, zone)),
        _ => None,
    }
}
