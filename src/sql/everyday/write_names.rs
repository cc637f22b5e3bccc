//! Columns in another case, in the clauses of a write that belong to no `SELECT`.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use datafusion::common::{DFSchema, Result, TableReference, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{self, *};

use super::names::{respell, respell_last};
use crate::names::same_name;
use crate::sql::syntax::{innermost, query_of, select_all, table_named};

/// `plan` is asked for the columns of the write's tables.
pub(in crate::sql) async fn respell_write<F: Future<Output = Result<LogicalPlan>>>(
    statement: &mut Statement,
    plan: impl Fn(Statement) -> F,
) -> Result<()> {
    let mut scopes = vec![];
    for query in sources_of(statement) {
        // The statement itself reports what is wrong.
        let Ok(plan) = plan(Statement::Statement(Box::new(ast::Statement::Query(
            Box::new(query),
        ))))
        .await
        else {
            return Ok(());
        };
        scopes.push(DFSchema::clone(plan.schema()));
    }
    let Some(target) = scopes.first() else {
        return Ok(());
    };
    if let Statement::CopyTo(copy) = statement {
        for key in copy
            .partitioned_by
            .iter_mut()
            .filter(|key| !target.has_column_with_unqualified_name(key))
        {
            let mut name = Ident::new(&*key);
            respell(&mut name, target);
            *key = name.value;
        }
    }
    let Some(write) = innermost(statement) else {
        return Ok(());
    };
    let mut all = DFSchema::empty();
    scopes.iter().for_each(|columns| all.merge(columns));
    let mut values = Values {
        columns: all,
        depth: 0,
    };
    if let Break(name) = VisitMut::visit(write, &mut values) {
        return plan_err!(
            "{name}{} can be a column of either table. Write the table before it",
            name.span.start
        );
    }
    targets_of(write)
        .into_iter()
        .for_each(|name| respell_last(name, target));
    Ok(())
}

/// A query for each table of the write, its target first.
fn sources_of(statement: &mut Statement) -> Vec<Query> {
    let named = |name: &ObjectName| {
        table_named(
            name.0
                .iter()
                .filter_map(|part| part.as_ident().cloned())
                .collect(),
        )
    };
    let joined = |tables: &[TableWithJoins]| {
        let further = tables
            .iter()
            .flat_map(|table| &table.joins)
            .map(|join| &join.relation);
        Vec::from_iter(
            tables
                .iter()
                .map(|table| &table.relation)
                .chain(further)
                .cloned(),
        )
    };
    let tables = match statement {
        Statement::CopyTo(copy) if !copy.partitioned_by.is_empty() => match &copy.source {
            CopyToSource::Query(query) => return vec![Query::clone(query)],
            CopyToSource::Relation(name) => vec![named(name)],
        },
        other => match innermost(other) {
            Some(ast::Statement::Insert(Insert {
                table: TableObject::TableName(name),
                columns,
                ..
            })) if !columns.is_empty() => vec![named(name)],
            Some(ast::Statement::Delete(Delete {
                from: FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from),
                ..
            })) => joined(from),
            Some(ast::Statement::Update(update)) => {
                let from = update.from.iter().flat_map(
                    |(UpdateTableFromKind::BeforeSet(from)
                     | UpdateTableFromKind::AfterSet(from))| joined(from),
                );
                [update.table.relation.clone()]
                    .into_iter()
                    .chain(from)
                    .collect()
            }
            Some(ast::Statement::Merge(merge)) => vec![merge.table.clone(), merge.source.clone()],
            _ => vec![],
        },
    };
    tables
        .into_iter()
        .map(|table| query_of(select_all(vec![table])))
        .collect()
}

/// The columns that `write` gives values.
fn targets_of(write: &mut ast::Statement) -> Vec<&mut ObjectName> {
    fn assigned(assignments: &mut [Assignment]) -> Vec<&mut ObjectName> {
        let names = assignments
            .iter_mut()
            .flat_map(|assignment| match &mut assignment.target {
                AssignmentTarget::ColumnName(name) => std::slice::from_mut(name),
                AssignmentTarget::Tuple(names) => names,
            });
        names.collect()
    }
    match write {
        ast::Statement::Insert(insert) => insert.columns.iter_mut().collect(),
        ast::Statement::Update(update) => assigned(&mut update.assignments),
        ast::Statement::Merge(merge) => Vec::from_iter(merge.clauses.iter_mut().flat_map(
            |clause| match &mut clause.action {
                MergeAction::Insert(insert) => insert.columns.iter_mut().collect(),
                MergeAction::Update(MergeUpdateExpr {
                    kind: MergeUpdateKind::Set(assignments),
                    ..
                }) => assigned(assignments),
                _ => vec![],
            },
        )),
        _ => vec![],
    }
}

struct Values {
    columns: DFSchema,
    /// The names of a subquery or a lambda are its own.
    depth: usize,
}

impl VisitorMut for Values {
    /// A name that two tables have, in two cases.
    type Break = Ident;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Ident> {
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Ident> {
        self.depth -= 1;
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Ident> {
        self.depth += usize::from(matches!(expr, Expr::Lambda(_)));
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Ident> {
        match expr {
            Expr::Lambda(_) => self.depth -= 1,
            Expr::Identifier(name) if self.depth == 0 => {
                let alike = self
                    .columns
                    .iter()
                    .filter(|(_, field)| same_name(field.name(), &name.value));
                let (tables, spellings): (HashSet<_>, HashSet<_>) =
                    alike.map(|(table, field)| (table, field.name())).unzip();
                if name.quote_style.is_none() && tables.len() > 1 && spellings.len() > 1 {
                    return Break(name.clone());
                }
                respell(name, &self.columns);
            }
            Expr::CompoundIdentifier(parts) if self.depth == 0 => {
                let [table, name] = &mut parts[..] else {
                    return Continue(());
                };
                let table = TableReference::parse_str(&table.to_string());
                let own = self
                    .columns
                    .iter()
                    .filter(|(of, _)| of.is_some_and(|of| of.resolved_eq(&table)));
                let own = own.map(|(of, field)| (of.cloned(), Arc::clone(field)));
                if let Ok(own) = DFSchema::new_with_metadata(own.collect(), HashMap::new()) {
                    respell(name, &own);
                }
            }
            _ => {}
        }
        Continue(())
    }
}
