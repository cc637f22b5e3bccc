//! Plans the tables of one statement that need to know another table's columns.
//!
//! Only a `RelationPlanner` can learn those, and it is shown only what stands in a `FROM`.

use std::mem::{replace, take};
use std::ops::ControlFlow::{self, Continue};
use std::sync::Arc;

use datafusion::common::{DFSchema, Result, TableReference};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::functions::string::concat;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{self as logical, LogicalPlan, LogicalPlanBuilder, col, lit};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::*;
use parking_lot::Mutex;

use super::names::{FILENAME, Scope, Spellings};
use super::pivots::{input_of, reshaped};
use super::shadows::may_shadow;
use crate::plan::Provider;
use crate::scan::FILE;
use crate::sql::syntax::{
    alias, each_branch, query_of, select_all, subquery, table_named, visit_mut,
};
use crate::table::PartitionedListingTable;

type Context<'a> = &'a mut dyn RelationPlannerContext;

const PLANNED: &str = "planned once";

#[derive(Debug)]
pub(super) struct Relations {
    /// The tables that were planned for their columns. To plan them again would double the work at each level of
    /// subqueries, so the statement names them by their place here.
    planned: Mutex<Vec<LogicalPlan>>,
    /// Set in the second attempt, which looks for names.
    spellings: Option<Spellings>,
}

impl RelationPlanner for Relations {
    fn plan_relation(&self, mut table: TableFactor, context: Context) -> Result<RelationPlanning> {
        if let Some(plan) =
            place_of(&table).and_then(|place| self.planned.lock().get(place).cloned())
        {
            return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
                plan, None,
            ))));
        }
        if let Some(mut input) = input_of(&table) {
            let columns = self.plan_once(&mut input, context)?;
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
            planned: Mutex::default(),
            spellings,
        }
    }

    /// Plans the `table`, puts a name for that plan in its place, and returns its columns.
    fn plan_once(&self, table: &mut TableFactor, context: Context) -> Result<Arc<DFSchema>> {
        let plan = context.plan(replace(table, table_named(vec![])))?;
        let (columns, mut planned) = (Arc::clone(plan.schema()), self.planned.lock());
        *table = table_named(vec![
            Ident::new(PLANNED),
            Ident::new(planned.len().to_string()),
        ]);
        planned.push(plan);
        Ok(columns)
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
        use TableFactor::{Derived, Function, NestedJoin, UNNEST};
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
                // A lateral table can be planned only after the tables that it reads.
                Derived { lateral: true, .. } | Function { lateral: true, .. } | UNNEST { .. } => {
                    scope.resolve(table, context)?;
                    Arc::clone(context.plan(cross_join(earlier, table))?.schema())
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
                    self.plan_once(table, context)?
                }
            };
            scope.columns.merge(&columns);
            earlier.push(table.clone());
        }
        Ok(())
    }

    /// For a table of files: its place among the planned ones, and its name.
    fn of_files(&self, table: &TableFactor) -> Option<(usize, TableReference, Provider)> {
        let (place, planned) = (place_of(table)?, self.planned.lock());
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
            self.planned.lock().get_mut(place),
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

fn place_of(table: &TableFactor) -> Option<usize> {
    match table {
        TableFactor::Table { name, .. }
            if let [schema, place] = &name.0[..]
                && schema.as_ident()?.value == PLANNED =>
        {
            place.as_ident()?.value.parse().ok()
        }
        _ => None,
    }
}

fn cross_join(earlier: &[TableFactor], last: &TableFactor) -> TableFactor {
    let mut tables = earlier.iter().chain([last]).cloned();
    let relation = tables.next().unwrap_or_else(|| last.clone());
    let join = |relation| Join {
        relation,
        global: false,
        join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
    };
    let table_with_joins = Box::new(TableWithJoins {
        relation,
        joins: tables.map(join).collect(),
    });
    TableFactor::NestedJoin {
        table_with_joins,
        alias: None,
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
                        wrap(branch, None, None);
                    }
                });
                if query.order_by.is_none() {
                    return Continue(());
                }
                wrap(&mut query.body, None, None);
            }
            wrap(
                &mut query.body,
                take(&mut query.order_by),
                take(&mut query.limit_clause),
            );
            Continue(())
        }
    }
    let _ = visit_mut(statement, &mut Wrapper);
}

fn wrap(body: &mut SetExpr, order_by: Option<OrderBy>, limit_clause: Option<LimitClause>) {
    let into = match body {
        SetExpr::Select(select) => select.into.take(),
        _ => None,
    };
    let inner = Query {
        order_by,
        limit_clause,
        ..query_of(replace(body, select_all(vec![])))
    };
    *body = select_all(vec![subquery(inner, None)]);
    if let SetExpr::Select(outer) = body {
        outer.into = into;
    }
}
