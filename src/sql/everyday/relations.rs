//! Plans the tables of one statement that need to know another table's columns.

use std::mem::take;
use std::ops::ControlFlow::{self, Continue};
use std::sync::Arc;

use datafusion::common::{Result, TableReference};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::functions::string::concat;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{self as logical, LogicalPlan, LogicalPlanBuilder, col, lit};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::*;

use super::names::{FILENAME, Scope, Spellings};
use super::pivots::{input_of, reshaped};
use super::shadows::may_shadow;
use crate::plan::Provider;
use crate::scan::FILE;
use crate::sql::syntax::{alias, each_branch, visit_mut};
use crate::sql::table_columns::{
    PlannedTables, columns_with_lateral, is_lateral, select_from_itself,
};
use crate::table::PartitionedListingTable;

type Context<'a> = &'a mut dyn RelationPlannerContext;

#[derive(Debug)]
pub(super) struct Relations {
    planned: PlannedTables,
    /// Set in the second attempt, which looks for names.
    spellings: Option<Spellings>,
}

impl RelationPlanner for Relations {
    fn plan_relation(&self, mut table: TableFactor, context: Context) -> Result<RelationPlanning> {
        if let Some(plan) = self.planned.plan_of(&table) {
            return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
                plan, None,
            ))));
        }
        if let Some(mut input) = input_of(&table) {
            let columns = self.planned.plan_once(&mut input, context)?;
            table = reshaped(table, input, &columns, context.context_provider())?;
        }
        if let (TableFactor::Derived { subquery, .. }, Some(spellings)) =
            (&mut table, &self.spellings)
            && subquery.with.is_none()
            && let SetExpr::Select(select) = &mut *subquery.body
        {
            let (mut tables, mut scope) = (vec![], Scope::new(spellings));
            let is_shadowed = may_shadow(select);
            for joined in &mut select.from {
                self.enter(joined, is_shadowed, &mut tables, &mut scope, context)?;
            }
            let files = Vec::from_iter(tables.iter().filter_map(|table| self.of_files(table)));
            scope.of_files = files.iter().map(|(_, name, _)| name.clone()).collect();
            scope.resolve_select(select, &mut subquery.order_by, context)?;
            for (place, name, table) in files
                .into_iter()
                .filter(|(_, name, _)| scope.with_filename.contains(name))
            {
                self.add_filename(place, &name, &table)?;
                omit_filename(select, &name);
            }
        }
        Ok(RelationPlanning::Original(Box::new(table)))
    }
}

impl Relations {
    pub(super) fn new(spellings: Option<Spellings>) -> Self {
        Self {
            planned: PlannedTables::new("planned once"),
            spellings,
        }
    }

    /// Adds each of the `joined` tables to the `earlier` ones, and its columns to the `scope`.
    fn enter(
        &self,
        joined: &mut TableWithJoins,
        is_shadowed: bool,
        earlier: &mut Vec<TableFactor>,
        scope: &mut Scope,
        context: Context,
    ) -> Result<()> {
        use TableFactor::{Derived, NestedJoin};
        let needs_names = is_shadowed || !joined.joins.is_empty();
        let further = joined.joins.iter_mut().map(|join| &mut join.relation);
        for table in [&mut joined.relation].into_iter().chain(further) {
            let columns = match table {
                NestedJoin {
                    table_with_joins,
                    alias: None,
                } => {
                    self.enter(table_with_joins, is_shadowed, earlier, scope, context)?;
                    continue;
                }
                _ if is_lateral(table) => {
                    scope.resolve(table, context)?;
                    columns_with_lateral(earlier, table, context)?
                }
                _ => {
                    // A `USING` needs a qualifier for its columns, and so does a column that an alias hides.
                    if let (
                        Derived {
                            alias: name @ None, ..
                        },
                        true,
                    ) = (&mut *table, needs_names)
                    {
                        *name = Some(alias(Ident::new(format!("subquery{}", earlier.len() + 1))));
                    }
                    self.planned.plan_once(table, context)?
                }
            };
            scope.columns.merge(&columns);
            earlier.push(table.clone());
        }
        Ok(())
    }

    /// For a table of files: its place among the planned ones, and its name.
    fn of_files(&self, table: &TableFactor) -> Option<(usize, TableReference, Provider)> {
        let (place, planned) = (self.planned.place_of(table)?, self.planned.plans.lock());
        let (name, scan) = match planned.get(place)? {
            LogicalPlan::TableScan(scan) => (&scan.table_name, scan),
            LogicalPlan::SubqueryAlias(table)
                if let LogicalPlan::TableScan(scan) = &*table.input =>
            {
                (&table.alias, scan)
            }
            _ => return None,
        };
        let table = source_as_provider(&scan.source)
            .ok()
            .filter(|table| table.is::<PartitionedListingTable>())?;
        Some((place, name.clone(), table))
    }

    fn add_filename(&self, place: usize, name: &TableReference, table: &Provider) -> Result<()> {
        if let (Some(plan), Some(table)) = (
            self.planned.plans.lock().get_mut(place),
            table.downcast_ref::<PartitionedListingTable>(),
        ) {
            let store = table.metadata().location.describe(&Default::default());
            let path = concat().call(vec![lit(store), col(FILE)]);
            let columns = plan
                .schema()
                .columns()
                .into_iter()
                .map(logical::Expr::Column);
            let columns =
                Vec::from_iter(columns.chain([path.alias_qualified(Some(name.clone()), FILENAME)]));
            let scan = LogicalPlanBuilder::scan(
                name.clone(),
                provider_as_source(Arc::new(table.with_file())),
                None,
            )?;
            *plan = scan.project(columns)?.build()?;
        }
        Ok(())
    }
}

fn omit_filename(select: &mut Select, table: &TableReference) {
    for item in &mut select.projection {
        let options = match item {
            SelectItem::Wildcard(options) => options,
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) if TableReference::parse_str(&name.to_string()).resolved_eq(table) => options,
            _ => continue,
        };
        let mut omitted = match options.opt_exclude.take() {
            Some(ExcludeSelectItem::Single(name)) => vec![name],
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => vec![],
        };
        if let Some(ExceptSelectItem {
            first_element,
            additional_elements,
        }) = options.opt_except.take()
        {
            omitted.extend(
                [first_element]
                    .into_iter()
                    .chain(additional_elements)
                    .map(ObjectName::from),
            );
        }
        omitted.push(Ident::new(FILENAME).into());
        options.opt_exclude = Some(ExcludeSelectItem::Multiple(omitted));
    }
}

/// Turns each `SELECT …` into `SELECT * FROM (SELECT …)`, so that [`Relations`] is shown it.
pub(super) fn each_select_as_subquery(statement: &mut Statement) {
    struct Wrapper;
    impl VisitorMut for Wrapper {
        type Break = ();

        fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
            if !matches!(*query.body, SetExpr::Select(_)) {
                each_branch(&mut query.body, &mut |branch| {
                    if let SetExpr::Select(_) = branch {
                        select_from_itself(branch, None, None);
                    }
                });
                if query.order_by.is_none() {
                    return Continue(());
                }
                select_from_itself(&mut query.body, None, None);
            }
            select_from_itself(
                &mut query.body,
                take(&mut query.order_by),
                take(&mut query.limit_clause),
            );
            Continue(())
        }
    }
    let _ = visit_mut(statement, &mut Wrapper);
}
