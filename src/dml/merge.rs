//! `MERGE`: a join of the source to the table, whose keys prune the table as in any join.

use datafusion::common::{JoinType, Result};
use datafusion::logical_expr::dml::{MergeIntoAction, MergeIntoClauseKind as Kind, MergeIntoOp};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, col, lit};

use super::changes::{Action, Changed};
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
    let (mut keeps_source, mut keeps_target, mut wanted, mut clauses) =
        (false, false, Wanted::Named, vec![]);
    for clause in &merge.clauses {
        let is_of_its_kind = match clause.kind {
            Kind::Matched => changed
                .column(FILE)
                .is_not_null()
                .and(col(IN_SOURCE).is_not_null()),
            Kind::NotMatched | Kind::NotMatchedByTarget => {
                keeps_source = true;
                changed.column(FILE).is_null()
            }
            Kind::NotMatchedBySource => {
                keeps_target = true;
                col(IN_SOURCE).is_null()
            }
        };
        let action = match &clause.action {
            MergeIntoAction::Delete => Action::Delete,
            MergeIntoAction::Update(values) => {
                wanted = Wanted::Everything;
                Action::Update(values.clone())
            }
            MergeIntoAction::Insert { columns, values } => {
                let all = table
                    .metadata()
                    .columns
                    .fields()
                    .iter()
                    .map(|field| field.name());
                let names = columns.iter().chain(all.filter(|_| columns.is_empty()));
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
    let rows = source.join_on(
        changed.scan(wanted)?.build()?,
        join_type,
        [merge.on.clone()],
    )?;
    changed.plan(rows, clauses, changed.column(ROW))
}
