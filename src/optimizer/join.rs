//! One view of DataFusion's several join operators.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion::physical_plan::joins::utils::{JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{
    AsOfJoinExec, CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PiecewiseMergeJoinExec,
    SortMergeJoinExec,
};

use super::asof::AsOfParts;
use super::member::Member;
use super::traced_filter::TracedFilter;
use crate::keys::{
    Condition, Equality, Exprs, column, equal_means_identical, is_repeatable, substitute,
    substitute_columns,
};
use crate::plan::Plan;

/// The position of an input among a join's children.
pub(crate) type Side = usize;
pub(super) const LEFT: Side = 0;
pub(super) const RIGHT: Side = 1;

pub(super) fn other(side: Side) -> Side {
    1 - side
}

pub(crate) struct Join {
    pub(super) kind: JoinType,
    /// `NOT IN`, whose answer depends on NULLs that match nothing.
    pub(super) null_aware: bool,
    /// Whether the left input is read whole before the right is touched.
    pub(super) builds_left: bool,
    pub(super) schemas: [SchemaRef; 2],
    on: Vec<[PhysicalExprRef; 2]>,
    /// For each pair of keys, whether two NULLs match.
    null_equals_null: Vec<bool>,
    /// A predicate, and the input expression behind each of its columns.
    filter: Option<(PhysicalExprRef, Vec<(Side, PhysicalExprRef)>)>,
    /// The column behind each output. `None` stands for one that no filter may follow.
    projection: Option<Vec<Option<usize>>>,
}

/// Which parts of an expression over a join's output may be restated over one input.
#[derive(Debug, Clone, Copy)]
pub(super) struct Restate {
    pub(super) own_columns: bool,
    /// The other input's join keys, which equal this input's.
    pub(super) equal_keys: bool,
}

impl Join {
    pub(crate) fn of(plan: &Plan) -> Option<Self> {
        let [left, right] = plan.children()[..] else {
            return None;
        };
        let mut join = Self {
            kind: JoinType::Inner,
            null_aware: false,
            builds_left: true,
            schemas: [left.schema(), right.schema()],
            on: vec![],
            null_equals_null: vec![],
            filter: None,
            projection: None,
        };
        if let Some(hash) = plan.downcast_ref::<HashJoinExec>() {
            join.kind = hash.join_type;
            join.null_aware = hash.null_aware;
            join.set_projection(hash.projection.as_deref());
            join.set_keys(hash.on(), hash.null_equality);
            join.set_filter(hash.filter());
        } else if let Some(merge) = plan.downcast_ref::<SortMergeJoinExec>() {
            join.kind = merge.join_type();
            join.builds_left = false;
            join.set_projection(merge.projection.as_deref());
            join.set_keys(merge.on(), merge.null_equality());
            join.set_filter(merge.filter().as_ref());
        } else if let Some(nested) = plan.downcast_ref::<NestedLoopJoinExec>() {
            join.kind = *nested.join_type();
            join.set_projection(nested.projection().as_deref());
            join.set_filter(nested.filter());
        } else if let Some(range) = plan.downcast_ref::<PiecewiseMergeJoinExec>() {
            join.kind = range.join_type;
            join.set_comparison(range.on.clone().into(), range.operator);
        } else if let Some(asof) = plan.downcast_ref::<AsOfJoinExec>() {
            // It is a left join that keeps only the nearest match. So the left rows choose among the right
            // ones, but a filter from above must not: without its nearest match, a row would take the next.
            let parts = AsOfParts::of(asof)?;
            (join.kind, join.builds_left) = (JoinType::Left, false);
            join.projection = Some(parts.left_columns);
            join.set_keys(&parts.on, NullEquality::NullEqualsNothing);
            let time = parts.times[LEFT].data_type(&left.schema()).ok()?;
            if let Some(operator) = parts.operator.filter(|_| equal_means_identical(&time)) {
                join.set_comparison(parts.times, operator);
            }
        } else if !plan.is::<CrossJoinExec>() {
            return None;
        }
        Some(join)
    }

    fn set_projection(&mut self, columns: Option<&[usize]>) {
        self.projection = columns.map(|columns| columns.iter().copied().map(Some).collect());
    }

    fn set_comparison(&mut self, [left, right]: [PhysicalExprRef; 2], operator: Operator) {
        let [first, second] = [LEFT, RIGHT].map(|at| Arc::new(Column::new("", at)));
        let predicate = Arc::new(BinaryExpr::new(first, operator, second));
        self.filter = Some((predicate, vec![(LEFT, left), (RIGHT, right)]));
    }

    fn set_keys(&mut self, on: &[(PhysicalExprRef, PhysicalExprRef)], nulls: NullEquality) {
        let nulls_match = nulls == NullEquality::NullEqualsNull;
        let pairs = on.iter().rev().cloned();
        let mut waiting: Vec<([_; 2], _)> = pairs.map(|pair| (pair.into(), nulls_match)).collect();
        while let Some((pair, nulls_match)) = waiting.pop() {
            let types = [LEFT, RIGHT].map(|side| pair[side].data_type(&self.schemas[side]));
            match types {
                _ if !pair.iter().all(is_repeatable) => {}
                // Equal structs have equal members, or NULLs in the same places.
                [Ok(DataType::Struct(left)), Ok(DataType::Struct(right))] if left == right => {
                    let members = left.iter().enumerate().rev();
                    let members = members.filter(|(_, field)| !field.data_type().is_floating());
                    waiting.extend(members.map(|(at, field)| {
                        (pair.clone().map(|key| Member::of(key, at, field)), true)
                    }));
                }
                // Only plain floats get their zeros normalized, here as in the join.
                [Ok(l), Ok(r)] if l == r && (equal_means_identical(&l) || l.is_floating()) => {
                    self.on.push(pair);
                    self.null_equals_null.push(nulls_match);
                }
                _ => {}
            }
        }
    }

    fn set_filter(&mut self, filter: Option<&JoinFilter>) {
        self.filter = filter.and_then(|filter| {
            let inputs = filter.column_indices().iter().map(|input| {
                let side = side_of(input.side)?;
                Some((side, column(&self.schemas[side], input.index)))
            });
            Some((
                Arc::clone(filter.expression()),
                inputs.collect::<Option<_>>()?,
            ))
        });
    }

    /// Whether rows of `side` that match nothing leave no mark on the output.
    ///
    /// In `f LEFT JOIN d ON p = k`, a row of `f` that matches no key is in the answer, padded with
    /// NULLs. Skipping its directory would lose it, so the preserved side is never pruned. A row of
    /// `d` that matches nothing is in no output row, so `d` can be.
    pub(super) fn can_prune(&self, side: Side) -> bool {
        !self.null_aware && self.drops_unmatched(side)
    }

    fn drops_unmatched(&self, side: Side) -> bool {
        <[bool; 2]>::from(self.kind.on_lr_is_preserved())[side]
    }

    /// Whether the output can have NULLs in place of a row of `side`.
    pub(crate) fn pads(&self, side: Side) -> bool {
        use JoinType::*;
        match self.kind {
            Full => true,
            Left => side == RIGHT,
            Right => side == LEFT,
            Inner | LeftSemi | RightSemi | LeftAnti | RightAnti | LeftMark | RightMark => false,
        }
    }

    /// Whether dropping rows of `side` can add output rows, or change them.
    pub(super) fn reacts_to_losing(&self, side: Side) -> bool {
        !self.drops_unmatched(other(side))
    }

    /// The filter that a row of `target` must pass to match, and the other input's keys for it.
    pub(super) fn filter_of(&self, target: Side) -> Option<(TracedFilter, Exprs)> {
        let equalities = (0..self.on.len()).map(|position| Equality {
            position,
            null_equals_null: self.null_equals_null[position],
        });
        let keys_of = |side: Side| {
            self.on
                .iter()
                .map(|pair| Some(Arc::clone(&pair[side])))
                .collect()
        };
        let mut exprs: [Exprs; 2] = [keys_of(LEFT), keys_of(RIGHT)];
        let mut filter = None;
        if let Some((predicate, inputs)) = &self.filter {
            let operand_count =
                self.on.len() + inputs.iter().filter(|(side, _)| *side == target).count();
            let mut renumbered = vec![];
            for (side, input) in inputs {
                let offset = if *side == target { 0 } else { operand_count };
                let position: PhysicalExprRef =
                    Arc::new(Column::new("", offset + exprs[*side].len()));
                renumbered.push(Some(position));
                exprs[*side].push(Some(Arc::clone(input)).filter(is_repeatable));
            }
            let repeatable =
                Condition::of_predicate(Arc::clone(predicate), 0).retain_filter(is_repeatable);
            filter = substitute_columns(&[repeatable.filter], &renumbered)
                .pop()
                .flatten();
        }
        let (operands, keys) = (exprs[target].clone(), exprs[other(target)].clone());
        let condition = Condition {
            equalities: equalities.collect(),
            filter,
            operand_count: operands.len(),
        };
        Some((
            TracedFilter::new(condition, operands)?.with_keys(&keys)?,
            keys,
        ))
    }

    /// Restates `exprs`, which are over the output, over the input `side`.
    pub(super) fn restate(
        &self,
        exprs: &[Option<PhysicalExprRef>],
        side: Side,
        how: Restate,
    ) -> Exprs {
        let equal_keys: Vec<_> = (self.on.iter())
            .filter(|pair| how.equal_keys && self.is_interchangeable(pair))
            .filter_map(|pair| {
                Some((
                    self.over_both(&pair[other(side)], other(side))?,
                    &pair[side],
                ))
            })
            .collect();
        let replace = |expr: &PhysicalExprRef| {
            if let Some((_, own)) = equal_keys.iter().find(|(theirs, _)| theirs == expr) {
                return Some(Arc::clone(own));
            }
            let index = expr
                .downcast_ref::<Column>()?
                .index()
                .checked_sub(self.offset(side))?;
            let schema = &self.schemas[side];
            (how.own_columns && index < schema.fields().len()).then(|| column(schema, index))
        };
        let over_both = substitute_columns(exprs, &self.output_columns());
        over_both
            .iter()
            .map(|expr| substitute(expr.as_ref()?, &replace))
            .collect()
    }

    fn is_interchangeable(&self, pair: &[PhysicalExprRef; 2]) -> bool {
        let data_type = pair[LEFT].data_type(&self.schemas[LEFT]);
        // A constant key would match every like literal in a filter, and say nothing about a row.
        let reads_columns = |e: &PhysicalExprRef| substitute(e, &|_| None).is_none();
        equal_means_identical(&data_type.unwrap_or(DataType::Float64))
            && pair.iter().all(reads_columns)
    }

    /// Each output column, as a column of the two inputs laid concurrently.
    fn output_columns(&self) -> Exprs {
        let (_, inputs) = build_join_schema(&self.schemas[LEFT], &self.schemas[RIGHT], &self.kind);
        let column_at = |at: usize| {
            let input = inputs.get(at)?;
            Some(self.column_of_both(side_of(input.side)?, input.index))
        };
        match &self.projection {
            Some(projection) => projection.iter().map(|at| column_at((*at)?)).collect(),
            None => (0..inputs.len()).map(column_at).collect(),
        }
    }

    fn over_both(&self, expr: &PhysicalExprRef, side: Side) -> Option<PhysicalExprRef> {
        substitute(expr, &|e| {
            Some(self.column_of_both(side, e.downcast_ref::<Column>()?.index()))
        })
    }

    /// Nameless, so that only positions are ever compared.
    fn column_of_both(&self, side: Side, index: usize) -> PhysicalExprRef {
        Arc::new(Column::new("", self.offset(side) + index))
    }

    fn offset(&self, side: Side) -> usize {
        side * self.schemas[LEFT].fields().len()
    }
}

fn side_of(side: JoinSide) -> Option<Side> {
    match side {
        JoinSide::Left => Some(LEFT),
        JoinSide::Right => Some(RIGHT),
        JoinSide::None => None,
    }
}
