//! Reads the parts of an `AsOfJoinExec`, which has no accessors.

use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::joins::AsOfJoinExec;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs};

pub(super) struct AsOfParts {
    pub(super) on: Vec<(PhysicalExprRef, PhysicalExprRef)>,
    /// The two sides of the match condition.
    pub(super) times: [PhysicalExprRef; 2],
    /// How the left time compares with that of any match: `>=` or `<=`, even if the condition is strict.
    /// `None` if the join's order does not tell, as when the time is also a key.
    pub(super) operator: Option<Operator>,
    /// For each output column, the left input's column that it repeats.
    pub(super) left_columns: Vec<Option<usize>>,
}

impl AsOfParts {
    pub(super) fn of(join: &AsOfJoinExec) -> Option<Self> {
        // The join gives its keys in pairs, and then its times.
        let mut exprs = vec![];
        let listed = join.apply_expressions(&mut |expr| {
            exprs.push(Arc::clone(expr));
            Ok(TreeNodeRecursion::Continue)
        });
        listed.ok()?;
        let (times, on) = exprs.as_chunks::<2>().0.split_last()?;

        // It sorts the times downwards if it looks for the next match, and upwards for the previous one.
        let order = join.required_input_ordering().pop()??.into_single();
        let time = order.get(on.len()).filter(|key| key.expr.eq(&times[1]));
        let operator = time
            .and_then(|key| key.options)
            .map(|order| match order.descending {
                true => Operator::LtEq,
                false => Operator::GtEq,
            });
        Some(Self {
            on: on.iter().cloned().map(Into::into).collect(),
            times: times.clone(),
            operator,
            left_columns: left_columns(join)?,
        })
    }
}

/// The join hands on the statistics of its left columns, so a number in them shows where each column goes.
fn left_columns(join: &AsOfJoinExec) -> Option<Vec<Option<usize>>> {
    let mut inputs = Vec::from_iter(
        join.children()
            .iter()
            .map(|input| Statistics::new_unknown(&input.schema())),
    );
    for (at, column) in inputs[0].column_statistics.iter_mut().enumerate() {
        column.distinct_count = Precision::Exact(at);
    }
    let inputs = Vec::from_iter(inputs.into_iter().map(Arc::new));
    let output = join
        .statistics_from_inputs(&inputs, &StatisticsArgs::new())
        .ok()?;
    let columns = output.column_statistics.iter();
    Some(
        columns
            .map(|column| column.distinct_count.get_value().copied())
            .collect(),
    )
}
