//! `USING` and `NATURAL` joins, as the standard has them: each key is one column, which `*` gives first.
//!
//! DataFusion takes that column from one table or the other by their names, so an outer join loses keys. Here the
//! query is written out with `ON`, and then planned and pruned like any other:
//!
//! ```text
//! SELECT * FROM s FULL JOIN d USING (day) WHERE day > 1
//! SELECT coalesce(s.day, d.day) AS day, s.amount, d.name FROM s FULL JOIN d ON s.day = d.day
//!     WHERE coalesce(s.day, d.day) > 1
//! ```

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{self as logical, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, Query, Select, SetExpr, TableFactor,
    TableWithJoins, Value,
};

use super::using_names::{Visible, resolve_keys, resolve_select};
use crate::names::same_name;
use crate::sql::copies::flatten_coalesce;
use crate::sql::syntax::{
    alias, binary, call, constraint_of, each_branch, query_of, select_all, subquery,
};
use crate::sql::table_columns::{
    PlannedTables, columns_with_lateral, is_lateral, select_from_itself,
};

/// Turns each `SELECT … USING` in the body of `query` into `SELECT * FROM (SELECT … USING)`.
pub(super) fn as_subqueries(query: &mut Query) {
    let is_whole = matches!(*query.body, SetExpr::Select(_));
    each_branch(&mut query.body, &mut |branch| {
        if let SetExpr::Select(select) = branch
            && select.from.iter_mut().any(has_using)
        {
            match is_whole {
                true => {
                    select_from_itself(branch, query.order_by.take(), query.limit_clause.take())
                }
                false => select_from_itself(branch, None, None),
            }
        }
    });
}

/// Plans a `table` that is a subquery with such a join, or a table of that subquery. `None` for any other.
pub(super) fn plan_using(
    table: &mut TableFactor,
    context: &mut dyn RelationPlannerContext,
) -> Result<Option<LogicalPlan>> {
    match table {
        TableFactor::Table { .. } => Ok(PLANNED.with(|planned| planned.plan_of(table))),
        TableFactor::Derived { subquery, .. } if subquery.with.is_none() => {
            let SetExpr::Select(select) = &mut *subquery.body else {
                return Ok(None);
            };
            if !select.from.iter_mut().any(has_using) {
                return Ok(None);
            }
            let planned_before = PLANNED.with(|planned| planned.plans.lock().len());
            let plan = write_out(select, context)
                .and_then(|columns| {
                    resolve_select(select, &mut subquery.order_by, &columns, context)
                })
                .and_then(|()| context.plan(table.clone()));
            PLANNED.with(|planned| planned.plans.lock().truncate(planned_before));
            plan.map(Some)
        }
        _ => Ok(None),
    }
}

/// Fails on an outer join that DataFusion has planned by itself, as it does for `SessionContext::sql`.
pub(super) fn check_is_written_out(node: &LogicalPlan) -> Result<()> {
    match node {
        LogicalPlan::Join(join)
            if join.join_constraint == logical::JoinConstraint::Using
                && join.join_type.is_outer() =>
        {
            plan_err!(
                "DataFusion can lose the keys of an outer join with USING or NATURAL. Write it with ON, \
                 or run the statement as a datafusion_dpp::Query"
            )
        }
        _ => Ok(()),
    }
}

thread_local! {
    static PLANNED: PlannedTables = const { PlannedTables::new("planned tables") };
}

fn has_using(tables: &mut TableWithJoins) -> bool {
    let is_nested = |table: &mut TableFactor| match table {
        TableFactor::NestedJoin {
            table_with_joins, ..
        } => has_using(table_with_joins),
        _ => false,
    };
    is_nested(&mut tables.relation)
        || tables.joins.iter_mut().any(|join| {
            use JoinConstraint::{Natural, Using};
            matches!(
                constraint_of(&mut join.join_operator),
                Some(Using(_) | Natural)
            ) || is_nested(&mut join.relation)
        })
}

/// Which inputs give a join its keys and its other columns.
#[derive(Clone, Copy)]
enum Output {
    LeftKey,
    RightKey,
    EitherKey,
    LeftOnly,
    RightOnly,
}

impl Output {
    fn of(operator: &JoinOperator) -> Self {
        use JoinOperator::*;
        match operator {
            Right(_) | RightOuter(_) => Self::RightKey,
            FullOuter(_) => Self::EitherKey,
            LeftSemi(_) | LeftAnti(_) => Self::LeftOnly,
            RightSemi(_) | RightAnti(_) => Self::RightOnly,
            _ => Self::LeftKey,
        }
    }
}

/// Gives each join of `select` an `ON`, and returns the columns that its `*` stands for.
fn write_out(
    select: &mut Select,
    context: &mut dyn RelationPlannerContext,
) -> Result<Vec<Visible>> {
    let mut writer = Writer {
        context,
        tables: vec![],
        width: 0,
    };
    let columns = select.from.iter_mut().map(|tables| writer.joins(tables));
    Ok(columns.collect::<Result<Vec<_>>>()?.concat())
}

struct Writer<'a> {
    context: &'a mut dyn RelationPlannerContext,
    /// The tables so far, and their number of columns.
    tables: Vec<TableFactor>,
    width: usize,
}

impl Writer<'_> {
    fn joins(&mut self, tables: &mut TableWithJoins) -> Result<Vec<Visible>> {
        let mut left = self.table(&mut tables.relation)?;
        for join in &mut tables.joins {
            let mut right = self.table(&mut join.relation)?;
            if let JoinOperator::AsOf {
                match_condition, ..
            } = &mut join.join_operator
            {
                resolve_keys(match_condition, &[&left[..], &right].concat(), self.context)?;
            }
            let output = Output::of(&join.join_operator);
            let Some(constraint) = constraint_of(&mut join.join_operator) else {
                left.extend(right);
                continue;
            };
            let (mut keys, mut equalities) = (vec![], vec![]);
            for name in self.key_names(constraint, &left, &right)? {
                let (of_left, of_right) =
                    (key(&left, &name, "left")?, key(&right, &name, "right")?);
                let names = [of_left.name.clone(), of_right.name.clone()];
                let (of_left, of_right) = (of_left.sql.clone(), of_right.sql.clone());
                equalities.push(binary(
                    of_left.clone(),
                    BinaryOperator::Eq,
                    of_right.clone(),
                ));
                keys.push(Visible::key(
                    names,
                    match output {
                        Output::LeftKey | Output::LeftOnly => of_left,
                        Output::RightKey | Output::RightOnly => of_right,
                        Output::EitherKey => first_known(of_left, of_right),
                    },
                ));
            }
            match constraint {
                JoinConstraint::On(on) => {
                    resolve_keys(on, &[&left[..], &right].concat(), self.context)?
                }
                JoinConstraint::None => {}
                _ => {
                    let on = equalities
                        .into_iter()
                        .reduce(|a, b| binary(a, BinaryOperator::And, b));
                    *constraint =
                        JoinConstraint::On(on.unwrap_or(Expr::value(Value::Boolean(true))));
                }
            }
            left = match output {
                Output::LeftOnly => left,
                Output::RightOnly => right,
                _ => {
                    left.append(&mut right);
                    left.retain(|column| keys.iter().all(|key| !key.is_called(&column.name)));
                    [keys, left].concat()
                }
            };
        }
        Ok(left)
    }

    fn key_names(
        &self,
        constraint: &JoinConstraint,
        left: &[Visible],
        right: &[Visible],
    ) -> Result<Vec<String>> {
        match constraint {
            JoinConstraint::Using(names) => names
                .iter()
                .map(|name| match name.0[..] {
                    [ref only] if let Some(name) = only.as_ident() => {
                        Ok(self.context.normalize_ident(name.clone()))
                    }
                    _ => plan_err!("USING takes the names of columns, not {name}"),
                })
                .collect(),
            JoinConstraint::Natural => {
                let mut names = vec![];
                for own in left {
                    match right.iter().find(|other| same_name(&own.name, &other.name)) {
                        _ if right.iter().any(|other| own.name == other.name) => {
                            names.push(own.name.clone())
                        }
                        Some(other) => {
                            return plan_err!(
                                "A NATURAL JOIN has \"{}\" on one side and \"{}\" on the other. Name its keys with USING",
                                own.name,
                                other.name
                            );
                        }
                        None => {}
                    }
                }
                Ok(names)
            }
            JoinConstraint::On(_) | JoinConstraint::None => Ok(vec![]),
        }
    }

    fn table(&mut self, table: &mut TableFactor) -> Result<Vec<Visible>> {
        match table {
            TableFactor::NestedJoin {
                table_with_joins,
                alias: None,
            } => return self.joins(table_with_joins),
            TableFactor::NestedJoin { alias, .. } => {
                let alias = alias.take();
                *table = subquery(query_of(select_all(vec![table.clone()])), alias);
            }
            // Its columns need a qualifier, to be told from the other table's.
            TableFactor::Derived {
                alias: name @ None, ..
            } => {
                *name = Some(alias(Ident::new(format!(
                    "subquery{}",
                    self.tables.len() + 1
                ))));
            }
            _ => {}
        }
        let columns = match is_lateral(table) {
            true => columns_with_lateral(&self.tables, table, self.context)?
                .columns()
                .split_off(self.width),
            false => PLANNED
                .with(|planned| planned.plan_once(table, self.context))?
                .columns(),
        };
        self.tables.push(table.clone());
        self.width += columns.len();
        Ok(columns.into_iter().map(Visible::of).collect())
    }
}

/// Another case counts only if no column has the very `name`.
fn key<'a>(columns: &'a [Visible], name: &str, side: &str) -> Result<&'a Visible> {
    let mut alike = Vec::from_iter(
        columns
            .iter()
            .filter(|column| same_name(&column.name, name)),
    );
    if alike.iter().any(|column| column.name == name) {
        alike.retain(|column| column.name == name);
    }
    match alike[..] {
        [only] => Ok(only),
        [] => plan_err!("The {side} side of a join has no column '{name}', which USING names"),
        _ => plan_err!("The {side} side of a join has several columns '{name}'. Join with ON"),
    }
}

/// One `coalesce` of all the keys in a chain of full joins.
fn first_known(left: Expr, right: Expr) -> Expr {
    let mut merged = call("coalesce", vec![left, right]);
    flatten_coalesce(&mut merged);
    merged
}
