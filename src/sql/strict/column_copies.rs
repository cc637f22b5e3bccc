//! A filter is pushed down by writing out the computed columns that it reads. Over 20 steps that each compute
//! `CASE WHEN k > 0 THEN k ELSE -k END AS k`, that is three to the power of 20 mentions of `k`.
//!
//! DataFusion writes out no volatile column. So one that has grown too much is marked as volatile here.

use std::collections::HashMap;
use std::mem::take;
use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::Transformed;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF, Volatility};

use crate::sql::function::with_volatility;

/// How many mentions a column may stand for, for each one in its own expression.
const MAX_GROWTH: usize = 32;

/// Returns its argument.
pub(super) static COMPUTED_HERE: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    with_volatility(
        Volatility::Volatile,
        "computed_here",
        |own, _| own.clone(),
        |arguments| {
            let [values] = take_function_args("computed_here", arguments)?;
            Ok(Arc::clone(values))
        },
    )
});

/// How many mentions of a table's columns each computed column stands for, by its name.
#[derive(Default)]
pub(super) struct ColumnCopies(HashMap<String, usize>);

impl ColumnCopies {
    /// Takes each `node` after its inputs.
    pub(super) fn bound(&mut self, mut node: LogicalPlan) -> Transformed<LogicalPlan> {
        let schema = Arc::clone(node.schema());
        let (mut counts, mut has_changed) = (vec![], false);
        match &mut node {
            LogicalPlan::TableScan(_) => counts = vec![1; schema.fields().len()],
            LogicalPlan::Projection(columns) => {
                for (expr, (table, field)) in columns.expr.iter_mut().zip(schema.iter()) {
                    let (mut all, own) = self.mentions_in(expr);
                    if all > MAX_GROWTH * own && expr.try_as_col().is_none() {
                        let marked = COMPUTED_HERE.call(vec![take(expr).unalias()]);
                        (*expr, all, has_changed) = (
                            marked.alias_qualified(table.cloned(), field.name()),
                            1,
                            true,
                        );
                    }
                    counts.push(all);
                }
            }
            _ => {}
        }
        let names = schema.fields().iter().map(|field| field.name().clone());
        self.0.extend(names.zip(counts));
        Transformed::new_transformed(node, has_changed)
    }

    /// The mentions of columns in `expr` when it is written out, and as it is.
    fn mentions_in(&self, expr: &Expr) -> (usize, usize) {
        let counts = expr.column_refs_counts();
        let written_out = counts
            .iter()
            .map(|(column, count)| count * self.0.get(&column.name).unwrap_or(&1));
        (written_out.sum(), counts.values().sum())
    }
}
