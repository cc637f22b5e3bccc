//! A `DELETE`'s condition, and how it is put to the rows of one file.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::prep_null_mask_filter;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, lit};

#[derive(Debug, Clone)]
pub(super) struct Condition {
    pub(super) scan: TableScan,
    pub(super) predicate: Expr,
    /// The table's columns that it may look at.
    pub(super) columns: BTreeSet<usize>,
    pub(super) has_subquery: bool,
}

impl Condition {
    /// `input` is that of the statement, as the SQL planner has made it.
    pub(super) fn try_new(input: &LogicalPlan) -> Result<Self> {
        let (predicate, below) = match input {
            LogicalPlan::Filter(filter) => (filter.predicate.clone(), filter.input.as_ref()),
            other => (lit(true), other),
        };
        let LogicalPlan::TableScan(scan) = below else {
            return not_impl_err!("DELETE takes a WHERE clause, and no LIMIT");
        };
        let (mut names, mut has_subquery, mut is_volatile) = (HashSet::new(), false, false);
        names.extend(predicate.column_refs().into_iter().map(|c| c.name.clone()));
        input.apply_with_subqueries(|node| {
            has_subquery |= matches!(node, LogicalPlan::Subquery(_));
            node.apply_expressions(|expr| {
                is_volatile |= expr.is_volatile();
                expr.apply(|part| {
                    if let Expr::OuterReferenceColumn(_, column) = part {
                        names.insert(column.name.clone());
                    }
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
        if is_volatile {
            return not_impl_err!(
                "DELETE needs a condition that gives one answer for a row, as random() does not"
            );
        }
        let schema = scan.source.schema();
        Ok(Self {
            scan: scan.clone(),
            predicate,
            columns: (names.iter().filter_map(|name| schema.index_of(name).ok())).collect(),
            has_subquery,
        })
    }
}

/// Tells the rows to delete by the columns that follow the table's own in a batch.
pub(super) enum Verdicts {
    /// There is one such column: the condition itself.
    Computed,
    /// They are the columns that the condition looks at, and these are their values in the rows that
    /// it has matched. So a subquery runs once, and as it would in a `SELECT`.
    Matched(HashSet<Box<[u8]>>, MemoryReservation),
}

impl Verdicts {
    pub(super) fn matched(context: &TaskContext) -> Self {
        let memory = MemoryConsumer::new("DELETE").register(context.memory_pool());
        Self::Matched(HashSet::new(), memory)
    }

    pub(super) fn note_matches(&mut self, columns: &[ArrayRef]) -> Result<()> {
        if let Self::Matched(values, memory) = self {
            for row in &encoded(columns)? {
                if !values.contains(row.data()) {
                    memory.try_grow(row.data().len() + 2 * size_of::<Box<[u8]>>())?;
                    values.insert(row.data().into());
                }
            }
        }
        Ok(())
    }

    /// Which `rows` go, by their columns `from` this one on. A NULL condition keeps its row.
    pub(super) fn of(&self, rows: &RecordBatch, from: usize) -> Result<BooleanArray> {
        let columns = &rows.columns()[from..];
        Ok(match self {
            Self::Computed => match columns[0].as_boolean_opt() {
                Some(verdicts) if columns[0].null_count() > 0 => prep_null_mask_filter(verdicts),
                Some(verdicts) => verdicts.clone(),
                None => BooleanArray::from(vec![false; rows.num_rows()]),
            },
            Self::Matched(values, _) => {
                let rows = encoded(columns)?;
                rows.iter().map(|r| values.contains(r.data())).collect()
            }
        })
    }
}

pub(super) fn encoded(columns: &[ArrayRef]) -> Result<Rows> {
    let field = |column: &Arc<_>| SortField::new(<ArrayRef>::as_ref(column).data_type().clone());
    Ok(RowConverter::new(columns.iter().map(field).collect())?.convert_columns(columns)?)
}
