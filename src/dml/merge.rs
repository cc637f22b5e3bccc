//! `MERGE`: a join of the source to the table, whose keys prune the table as in any join.

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::dml::{MergeIntoAction, MergeIntoClauseKind as Kind, MergeIntoOp};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, col, lit};

use super::changes::{Action, Changed};
use super::in_memory::InMemory;
use crate::format::Wanted;
use crate::index::Intent;
use crate::scan::{FILE, ROW};
use crate::table::PartitionedListingTable;

const IN_SOURCE: &str = "__in_source";

pub(super) fn plan_merge(
    table: &PartitionedListingTable,
    merge: &MergeIntoOp,
    source: &LogicalPlan,
) -> Result<LogicalPlan> {
    let changed = Changed {
        table,
        name: merge.target_qualifier().clone(),
        intent: Intent::Merge,
    };
    let updates = merge
        .clauses
        .iter()
        .any(|clause| matches!(clause.action, MergeIntoAction::Update(_)));
    let target = changed.scan(if updates {
        Wanted::Everything
    } else {
        Wanted::Named
    })?;
    let (rows, clauses) = joined(
        merge,
        source,
        target,
        (changed.column(FILE), &table.metadata().columns),
    )?;
    changed.plan(rows, clauses, changed.column(ROW))
}

pub(super) fn plan_merge_in_memory(
    table: InMemory,
    merge: &MergeIntoOp,
    source: &LogicalPlan,
) -> Result<LogicalPlan> {
    let (rows, clauses) = joined(
        merge,
        source,
        table.scan()?,
        (table.column(ROW), &table.schema()),
    )?;
    table.plan(rows, clauses)
}

/// The join, and each clause's condition and action. The `target` has these `columns`, and an `id` that is never NULL.
fn joined(
    merge: &MergeIntoOp,
    source: &LogicalPlan,
    target: LogicalPlanBuilder,
    (id, columns): (Expr, &Schema),
) -> Result<(LogicalPlanBuilder, Vec<(Expr, Action)>)> {
    let (mut keeps_source, mut keeps_target, mut clauses) = (false, false, vec![]);
    let all = columns.fields().iter().map(|field| field.name());
    for clause in &merge.clauses {
        let is_of_its_kind = match clause.kind {
            Kind::Matched => id.clone().is_not_null().and(col(IN_SOURCE).is_not_null()),
            Kind::NotMatched | Kind::NotMatchedByTarget => {
                keeps_source = true;
                id.clone().is_null()
            }
            Kind::NotMatchedBySource => {
                keeps_target = true;
                col(IN_SOURCE).is_null()
            }
        };
        let action = match &clause.action {
            MergeIntoAction::Delete => Action::Delete,
            MergeIntoAction::Update(values) => Action::Update(values.clone()),
            MergeIntoAction::Insert { columns, values } => {
                let names = columns
                    .iter()
                    .chain(all.clone().filter(|_| columns.is_empty()));
                Action::Insert(names.cloned().zip(values.iter().cloned()).collect())
            }
        };
        clauses.push((
            clause
                .predicate
                .iter()
                .cloned()
                .fold(is_of_its_kind, Expr::and),
            action,
        ));
    }
    let join_type = match (keeps_source, keeps_target) {
        (false, false) => JoinType::Inner,
        (true, false) => JoinType::Left,
        (false, true) => JoinType::Right,
        (true, true) => JoinType::Full,
    };
    let columns = source.schema().columns().into_iter().map(Expr::Column);
    let source = LogicalPlanBuilder::from(source.clone())
        .project(columns.chain([lit(true).alias(IN_SOURCE)]))?;
    let rows = source.join_on(target.build()?, join_type, [merge.on.clone()])?;
    Ok((rows, clauses))
}
