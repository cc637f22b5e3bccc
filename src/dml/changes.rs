//! The one shape of `DELETE`, `UPDATE` and `MERGE`: a query for the rows that go, each with the row that takes its place.
//!
//! ```text
//! UPDATE t SET b = 5 WHERE a = 1
//! INSERT INTO <changes of t> SELECT __file, __row, true AS __has_row, a, 5 AS b FROM t WHERE a = 1
//! ```
//!
//! It is pruned like any query. `TableProvider::delete_from` and `update` would not do, since they are told no subquery.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, Result, ScalarValue, TableReference, not_impl_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, col, lit, when,
};

use super::numbered_keys::numbered_keys;
use super::target::write_rows;
use super::values::{stored_as, text_origin};
use crate::format::Wanted;
use crate::index::Intent;
use crate::scan::{FILE, text_columns};
use crate::table::PartitionedListingTable;

const CLAUSE: &str = "__clause";

/// A new row has these values, by their columns' names.
pub(super) enum Action {
    Delete,
    /// It keeps its other values.
    Update(Vec<(String, Expr)>),
    /// It has defaults for the others.
    Insert(Vec<(String, Expr)>),
}

/// The table of a statement, under the name that the statement has for it.
pub(super) struct Changed<'a> {
    pub(super) table: &'a PartitionedListingTable,
    pub(super) name: TableReference,
    pub(super) intent: Intent,
}

/// The table's name and the condition of a `DELETE` or an `UPDATE`, from its `input` as the SQL planner has made it.
pub(super) fn name_and_condition(input: &LogicalPlan) -> Result<(TableReference, Expr)> {
    let (condition, below) = match input {
        LogicalPlan::Filter(filter) => (filter.predicate.clone(), filter.input.as_ref()),
        other => (lit(true), other),
    };
    match below {
        LogicalPlan::TableScan(scan) => Ok((scan.table_name.clone(), condition)),
        LogicalPlan::SubqueryAlias(table) if let LogicalPlan::TableScan(_) = *table.input => {
            Ok((table.alias.clone(), condition))
        }
        _ => not_impl_err!("The statement takes one table and a WHERE clause, and no LIMIT"),
    }
}

impl Changed<'_> {
    /// The table's rows with their ids.
    pub(super) fn scan(&self, wanted: Wanted) -> Result<LogicalPlanBuilder> {
        let with_ids = provider_as_source(Arc::new(self.table.with_row_ids(wanted)));
        LogicalPlanBuilder::scan(self.name.clone(), with_ids, None)
    }

    pub(super) fn column(&self, name: &str) -> Expr {
        Expr::Column(Column::new(Some(self.name.clone()), name))
    }

    /// The write in which each of the `rows` gets the action of the first clause whose condition it meets, if any.
    /// `position` is a row's place in its file.
    pub(super) fn plan(
        &self,
        rows: LogicalPlanBuilder,
        clauses: Vec<(Expr, Action)>,
        position: Expr,
    ) -> Result<LogicalPlan> {
        let mut write = self.table.write(self.intent)?;
        let (rows, actions) = with_clause_numbers(rows, clauses)?;
        let (input, table) = (rows.build()?, self.table.metadata());
        write.numbered_keys = numbered_keys(&input, &self.name, table)?;
        let has_row = actions
            .iter()
            .map(|action| lit(!matches!(action, Action::Delete)));
        let mut columns = vec![
            self.column(FILE),
            position,
            by_clause(has_row.collect()).alias("__has_row"),
        ];
        if actions
            .iter()
            .any(|action| !matches!(action, Action::Delete))
        {
            let (mut texts, mut origins) = (vec![], vec![]);
            let mut text_columns = text_columns(table).into_iter();
            for field in table.columns.fields() {
                let given = Vec::from_iter(actions.iter().map(|action| {
                    action.given(
                        field.name(),
                        self.table.declaration.column_defaults.get(field.name()),
                    )
                }));
                let values =
                    actions
                        .iter()
                        .zip(&given)
                        .map(|(action, given)| match (action, given) {
                            (_, Some(value)) => {
                                let stored =
                                    value.clone().cast_to(field.data_type(), input.schema())?;
                                stored_as(stored, value, &input, field, table)
                            }
                            (Action::Update(_), None) => Ok(self.column(field.name())),
                            _ => Ok(lit(ScalarValue::try_new_null(field.data_type())?)),
                        });
                columns.push(by_clause(values.collect::<Result<_>>()?).alias(field.name()));
                origins.push(
                    given
                        .iter()
                        .flatten()
                        .find_map(|value| text_origin(value, &input, field)),
                );
                if let Some(name) = text_columns.next() {
                    let (old, anew) = (self.column(field.name()), lit(ScalarValue::Utf8(None)));
                    let kept = given.iter().map(|given| match given {
                        None => Ok(self.column(&name)),
                        // `coalesce(v, 0)` passes most values on, and those keep all their digits.
                        Some(value)
                            if !value.is_volatile() && value.exists(|part| Ok(*part == old))? =>
                        {
                            let new = value.clone().cast_to(field.data_type(), input.schema())?;
                            let is_same =
                                binary_expr(new, Operator::IsNotDistinctFrom, old.clone());
                            when(is_same, self.column(&name)).otherwise(anew.clone())
                        }
                        Some(_) => Ok(anew.clone()),
                    });
                    texts.push(by_clause(kept.collect::<Result<_>>()?).alias(&name));
                }
            }
            columns.extend(texts);
            write.key_origins = origins.split_off(table.file_columns());
        } else {
            write.order.clear();
        }
        let changes = LogicalPlanBuilder::from(input).project(columns)?.build()?;
        let kind = if self.intent == Intent::Delete {
            "deleted rows"
        } else {
            "changes"
        };
        write_rows(changes, write, format!("{kind} of {}", self.name))
    }
}

impl Action {
    /// The value that it gives a `column` with this `default`, if any.
    pub(super) fn given(&self, column: &str, default: Option<&Expr>) -> Option<Expr> {
        let find = |values: &[(String, Expr)]| {
            Some(values.iter().find(|(name, _)| name == column)?.1.clone())
        };
        match self {
            Self::Delete => None,
            Self::Update(values) => find(values),
            Self::Insert(values) => find(values).or_else(|| default.cloned()),
        }
    }
}

/// The `rows` that meet a clause's condition, each with the number of the first, and the clauses' actions.
pub(super) fn with_clause_numbers(
    mut rows: LogicalPlanBuilder,
    clauses: Vec<(Expr, Action)>,
) -> Result<(LogicalPlanBuilder, Vec<Action>)> {
    let (conditions, actions): (Vec<_>, Vec<_>) = clauses.into_iter().unzip();
    if conditions != [lit(true)] {
        let numbers = conditions
            .into_iter()
            .zip(0_u32..)
            .map(|(condition, number)| (condition.into(), lit(number).into()));
        let clause = Expr::Case(Case::new(None, numbers.collect(), None)).alias(CLAUSE);
        let columns = rows.schema().columns().into_iter().map(Expr::Column);
        rows = rows
            .project(columns.chain([clause]))?
            .filter(col(CLAUSE).is_not_null())?;
    }
    Ok((rows, actions))
}

/// The one of the `values` that belongs to a row's clause.
pub(super) fn by_clause(values: Vec<Expr>) -> Expr {
    match values.iter().all(|value| *value == values[0]) {
        true => values[0].clone(),
        false => {
            let values = (0_u32..)
                .zip(values)
                .map(|(number, value)| (lit(number).into(), value.into()));
            Expr::Case(Case::new(Some(col(CLAUSE).into()), values.collect(), None))
        }
    }
}
