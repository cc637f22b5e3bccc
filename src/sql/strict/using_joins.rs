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
//!
//! That needs the tables' columns, which only a `RelationPlanner` can learn, and it is shown only subqueries. So
//! [`as_subqueries`] first makes a subquery of each such `SELECT`.

use std::cell::RefCell;
use std::mem::replace;

use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{self as logical, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, Query, Select,
    SetExpr, TableAlias, TableFactor, TableWithJoins, Value,
};

use super::using_names::{Visible, resolve_keys, resolve_select};
use crate::names::same_name;
use crate::sql::copies::flatten_coalesce;
use crate::sql::syntax::{binary, call, each_branch, query_of, select_all, subquery, table_named};

/// Turns each `SELECT … USING` in the body of `query` into `SELECT * FROM (SELECT … USING)`.
pub(super) fn as_subqueries(query: &mut Query) {
    let is_whole = matches!(*query.body, SetExpr::Select(_));
    each_branch(&mut query.body, &mut |branch| {
        if let SetExpr::Select(select) = branch
            && select.from.iter_mut().any(has_using)
        {
            let into = select.into.take();
            let mut inner = query_of(replace(branch, select_all(vec![])));
            if is_whole {
                // The order may name columns that the select list leaves out.
                (inner.order_by, inner.limit_clause) =
                    (query.order_by.take(), query.limit_clause.take());
            }
            *branch = select_all(vec![subquery(inner, None)]);
            if let SetExpr::Select(outer) = branch {
                outer.into = into;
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
        TableFactor::Table { name, .. } => Ok(planned_table(name)),
        TableFactor::Derived { subquery, .. } if subquery.with.is_none() => {
            let SetExpr::Select(select) = &mut *subquery.body else {
                return Ok(None);
            };
            if !select.from.iter_mut().any(has_using) {
                return Ok(None);
            }
            let planned_before = PLANNED.with_borrow(Vec::len);
            let plan = write_out(select, context)
                .and_then(|columns| {
                    resolve_select(select, &mut subquery.order_by, &columns, context)
                })
                .and_then(|()| context.plan(table.clone()));
            PLANNED.with_borrow_mut(|plans| plans.truncate(planned_before));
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
    /// The tables that were planned for their columns. To plan them again would double the work at each level of
    /// subqueries, so the query names them by their place here.
    static PLANNED: RefCell<Vec<LogicalPlan>> = const { RefCell::new(vec![]) };
}

const PLANNED_SCHEMA: &str = "planned tables";

fn planned_table(name: &ObjectName) -> Option<LogicalPlan> {
    let [schema, place] = &name.0[..] else {
        return None;
    };
    (schema.as_ident()?.value == PLANNED_SCHEMA).then_some(())?;
    let place: usize = place.as_ident()?.value.parse().ok()?;
    PLANNED.with_borrow(|plans| plans.get(place).cloned())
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
                parts_of(&mut join.join_operator),
                Some((Using(_) | Natural, _))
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

fn parts_of(operator: &mut JoinOperator) -> Option<(&mut JoinConstraint, Output)> {
    use JoinOperator::*;
    Some(match operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | AsOf { constraint: on, .. } => {
            (on, Output::LeftKey)
        }
        Right(on) | RightOuter(on) => (on, Output::RightKey),
        FullOuter(on) => (on, Output::EitherKey),
        LeftSemi(on) | LeftAnti(on) => (on, Output::LeftOnly),
        RightSemi(on) | RightAnti(on) => (on, Output::RightOnly),
        _ => return None,
    })
}

/// Gives each join of `select` an `ON`, and returns the columns that its `*` stands for.
fn write_out(
    select: &mut Select,
    context: &mut dyn RelationPlannerContext,
) -> Result<Vec<Visible>> {
    let mut writer = Writer {
        context,
        tables: vec![],
    };
    let columns = select.from.iter_mut().map(|tables| writer.joins(tables));
    Ok(columns.collect::<Result<Vec<_>>>()?.concat())
}

struct Writer<'a> {
    context: &'a mut dyn RelationPlannerContext,
    /// The tables so far, each with its number of columns.
    tables: Vec<(TableFactor, usize)>,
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
            let Some((constraint, output)) = parts_of(&mut join.join_operator) else {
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
                alias: alias @ None,
                ..
            } => {
                let name = Ident::new(format!("subquery{}", self.tables.len() + 1));
                *alias = Some(TableAlias {
                    explicit: true,
                    name,
                    columns: vec![],
                    at: None,
                });
            }
            _ => {}
        }
        use TableFactor::{Derived, Function, UNNEST};
        let columns = if matches!(
            table,
            Derived { lateral: true, .. } | Function { lateral: true, .. } | UNNEST { .. }
        ) {
            self.lateral_columns(table)?
        } else {
            let plan = self.context.plan(replace(table, table_named(vec![])))?;
            let columns = plan.schema().columns();
            let place = PLANNED.with_borrow_mut(|plans| {
                plans.push(plan);
                plans.len() - 1
            });
            *table = table_named(vec![
                Ident::new(PLANNED_SCHEMA),
                Ident::new(place.to_string()),
            ]);
            columns
        };
        self.tables.push((table.clone(), columns.len()));
        Ok(columns.into_iter().map(Visible::of).collect())
    }

    /// A lateral table can be planned only after the tables that it reads.
    fn lateral_columns(&mut self, table: &TableFactor) -> Result<Vec<Column>> {
        let mut all = Vec::from_iter(
            self.tables
                .iter()
                .map(|(table, _)| table)
                .chain([table])
                .cloned(),
        );
        let joins = all.split_off(1).into_iter().map(|relation| Join {
            relation,
            global: false,
            join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
        });
        let table_with_joins = Box::new(TableWithJoins {
            relation: all.remove(0),
            joins: joins.collect(),
        });
        let plan = self.context.plan(TableFactor::NestedJoin {
            table_with_joins,
            alias: None,
        })?;
        Ok(plan
            .schema()
            .columns()
            .split_off(self.tables.iter().map(|(_, width)| width).sum()))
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
