//! Lets a rewrite of a `SELECT` learn the columns of its tables.
//!
//! Only a `RelationPlanner` can learn those, and it is shown only what stands in a `FROM`. So the `SELECT` is first
//! made a subquery, with [`select_from_itself`].

use std::mem::replace;
use std::sync::Arc;

use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::sql::sqlparser::ast::{
    Ident, Join, JoinConstraint, JoinOperator, LimitClause, OrderBy, Query, SetExpr, TableFactor,
    TableWithJoins,
};
use parking_lot::Mutex;

use super::syntax::{query_of, select_all, subquery, table_named};

/// The tables that were planned for their columns. To plan them again would double the work at each level of
/// subqueries, so the statement names them by their place here, as in `"planned once"."3"`.
#[derive(Debug)]
pub(super) struct PlannedTables {
    schema: &'static str,
    pub(super) plans: Mutex<Vec<LogicalPlan>>,
}

impl PlannedTables {
    /// Each user needs a `schema` of its own.
    pub(super) const fn new(schema: &'static str) -> Self {
        let plans = Mutex::new(vec![]);
        Self { schema, plans }
    }

    /// Plans the `table`, puts a name for that plan in its place, and returns its columns.
    pub(super) fn plan_once(
        &self,
        table: &mut TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<DFSchemaRef> {
        let plan = context.plan(replace(table, table_named(vec![])))?;
        let (columns, mut plans) = (Arc::clone(plan.schema()), self.plans.lock());
        let place = Ident::new(plans.len().to_string());
        *table = table_named(vec![Ident::new(self.schema), place]);
        plans.push(plan);
        Ok(columns)
    }

    pub(super) fn place_of(&self, table: &TableFactor) -> Option<usize> {
        match table {
            TableFactor::Table { name, .. }
                if let [schema, place] = &name.0[..]
                    && schema.as_ident()?.value == self.schema =>
            {
                place.as_ident()?.value.parse().ok()
            }
            _ => None,
        }
    }

    pub(super) fn plan_of(&self, table: &TableFactor) -> Option<LogicalPlan> {
        self.plans.lock().get(self.place_of(table)?).cloned()
    }
}

pub(super) fn is_lateral(table: &TableFactor) -> bool {
    use TableFactor::{Derived, Function, UNNEST};
    matches!(
        table,
        Derived { lateral: true, .. } | Function { lateral: true, .. } | UNNEST { .. }
    )
}

/// The columns of the `earlier` tables, and then those of a `lateral` one, which can be planned only after them.
pub(super) fn columns_with_lateral(
    earlier: &[TableFactor],
    lateral: &TableFactor,
    context: &mut dyn RelationPlannerContext,
) -> Result<DFSchemaRef> {
    let mut tables = earlier.iter().chain([lateral]).cloned();
    let relation = tables.next().unwrap_or_else(|| lateral.clone());
    let join = |relation| Join {
        relation,
        global: false,
        join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
    };
    let table_with_joins = Box::new(TableWithJoins {
        relation,
        joins: tables.map(join).collect(),
    });
    let all = TableFactor::NestedJoin {
        table_with_joins,
        alias: None,
    };
    Ok(Arc::clone(context.plan(all)?.schema()))
}

/// Turns the `body` into `SELECT * FROM (body)`. Its order goes inside too, since that may name columns which the select
/// list leaves out.
pub(super) fn select_from_itself(
    body: &mut SetExpr,
    order_by: Option<OrderBy>,
    limit_clause: Option<LimitClause>,
) {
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
