//! The forms of `INSERT`, `UPDATE` and `MERGE` that DataFusion lacks or misreads.

use std::fmt::Display;
use std::mem::{replace, take};
use std::ops::ControlFlow;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    Assignment, AssignmentTarget, BinaryOperator, Expr, Ident, Join, JoinConstraint, JoinOperator,
    Merge, MergeAction, MergeClause, MergeClauseKind, MergeInsertKind, MergeUpdateExpr,
    MergeUpdateKind, ObjectName, Parens, Query, SetExpr, Statement, TableAlias, TableFactor,
    Update, UpdateTableFromKind, Value, Values, VisitMut, VisitorMut,
};

use crate::error::ErrorKind;
use crate::names::same_name;
use crate::plan::Provider;
use crate::sql::syntax::{binary, call};

/// The table that a write names.
pub(super) async fn table_of(
    name: &impl Display,
    state: &SessionState,
) -> Result<(TableReference, Provider)> {
    let normalizes = state.config_options().sql_parser.enable_ident_normalization;
    let name = TableReference::parse_str_normalized(&name.to_string(), !normalizes);
    match state
        .schema_for_ref(name.clone())?
        .table(name.table())
        .await?
    {
        Some(table) => Ok((name, table)),
        None => plan_err!("table '{name}' not found")
            .map_err(|error| ErrorKind::TableNotFound.at(&name, error)),
    }
}

pub(crate) async fn rewrite_write(statement: &mut Statement, state: &SessionState) -> Result<()> {
    match statement {
        Statement::Insert(insert) => {
            if let Some(SetExpr::Values(values)) =
                insert.source.as_mut().map(|query| &mut *query.body)
            {
                values
                    .rows
                    .iter_mut()
                    .flat_map(|row| &mut row.content)
                    .for_each(keep_cast);
            }
        }
        Statement::Update(update) => {
            check_assignments(update, state)?;
            if let Some(merge) = as_merge(update) {
                *statement = Statement::Merge(merge);
            }
        }
        Statement::Merge(merge) => {
            skip_rows_that_get_nothing(merge);
            name_sides(merge, state).await?;
        }
        _ => {}
    }
    Ok(())
}

/// A cast that the user wrote may change a value. So it must be told from the planner's own cast to the column.
fn keep_cast(value: &mut Expr) {
    match value {
        Expr::Nested(inner) => keep_cast(inner),
        Expr::Cast { .. } => {
            *value = call("coalesce", vec![replace(value, Expr::value(Value::Null))])
        }
        _ => {}
    }
}

/// The name by which a statement's expressions know the `table`.
fn qualifier_of(table: &TableFactor) -> Option<&Ident> {
    match table {
        TableFactor::Table {
            alias: Some(alias), ..
        }
        | TableFactor::Derived {
            alias: Some(alias), ..
        } => Some(&alias.name),
        TableFactor::Table { name, .. } => name.0.last()?.as_ident(),
        _ => None,
    }
}

/// DataFusion minds a name's case, takes `SET address.id = 1` for `SET id = 1`, and the last of two values for a column.
fn check_assignments(update: &mut Update, state: &SessionState) -> Result<()> {
    let normalizes = state.config_options().sql_parser.enable_ident_normalization;
    let normal = |name: &Ident| match name.quote_style.is_none() && normalizes {
        true => name.value.to_lowercase(),
        false => name.value.clone(),
    };
    let (table, mut names) = (qualifier_of(&update.table.relation).map(normal), vec![]);
    for Assignment { target, value } in take(&mut update.assignments) {
        let pairs = match (target, value) {
            (AssignmentTarget::ColumnName(name), value) => vec![(name, value)],
            (AssignmentTarget::Tuple(names), Expr::Tuple(values))
                if names.len() == values.len() =>
            {
                names.into_iter().zip(values).collect()
            }
            (target, _) => return plan_err!("SET {target} needs a list of as many values"),
        };
        for (written, mut value) in pairs {
            let mut parts = Vec::from_iter(
                written
                    .0
                    .iter()
                    .filter_map(|part| part.as_ident())
                    .map(normal),
            );
            let Some(name) = parts
                .pop()
                .filter(|_| parts.is_empty() || parts.last() == table.as_ref())
            else {
                return plan_err!("SET takes a whole column of the table, and not {written}");
            };
            if names.contains(&name) {
                return plan_err!("SET gives '{name}' two values");
            }
            keep_cast(&mut value);
            update.assignments.push(Assignment {
                target: AssignmentTarget::ColumnName(Ident::with_quote('"', &name).into()),
                value,
            });
            names.push(name);
        }
    }
    Ok(())
}

/// `UPDATE t SET … FROM s WHERE test` is `MERGE INTO t USING s ON test WHEN MATCHED THEN UPDATE SET …`.
fn as_merge(update: &mut Update) -> Option<Merge> {
    let Update {
        update_token,
        optimizer_hints,
        table,
        assignments,
        from,
        selection,
        returning: None,
        output,
        or: None,
        order_by,
        limit: None,
    } = update
    else {
        return None;
    };
    (order_by.is_empty() && table.joins.is_empty()).then_some(())?;
    let (UpdateTableFromKind::BeforeSet(tables) | UpdateTableFromKind::AfterSet(tables)) =
        from.take()?;
    let mut tables = tables.into_iter();
    let mut source = tables.next()?;
    for further in tables {
        let join_operator = JoinOperator::CrossJoin(JoinConstraint::None);
        source.joins.push(Join {
            relation: further.relation,
            global: false,
            join_operator,
        });
        source.joins.extend(further.joins);
    }
    let action = MergeAction::Update(MergeUpdateExpr {
        update_token: update_token.clone(),
        kind: MergeUpdateKind::Set(take(assignments)),
        update_predicate: None,
        delete_predicate: None,
    });
    Some(Merge {
        merge_token: update_token.clone(),
        optimizer_hints: take(optimizer_hints),
        into: true,
        table: table.relation.clone(),
        source: match source.joins.is_empty() {
            true => source.relation,
            false => TableFactor::NestedJoin {
                table_with_joins: Box::new(source),
                alias: None,
            },
        },
        on: Box::new(
            selection
                .take()
                .unwrap_or(Expr::value(Value::Boolean(true))),
        ),
        clauses: vec![MergeClause {
            when_token: AttachedToken::empty(),
            clause_kind: MergeClauseKind::Matched,
            predicate: None,
            action,
        }],
        output: output.take(),
    })
}

/// The rows of a `DO NOTHING` are kept from the later clauses of its kind.
fn skip_rows_that_get_nothing(merge: &mut Merge) {
    let kind_of = |clause: &MergeClause| match clause.clause_kind {
        MergeClauseKind::NotMatchedByTarget => MergeClauseKind::NotMatched,
        other => other,
    };
    let always = || Expr::value(Value::Boolean(true));
    while merge.clauses.len() > 1
        && let Some(at) = merge
            .clauses
            .iter()
            .position(|clause| matches!(clause.action, MergeAction::DoNothing { .. }))
    {
        let idle = merge.clauses.remove(at);
        let is_left = Expr::IsNotTrue(Box::new(idle.predicate.clone().unwrap_or_else(always)));
        for later in merge.clauses[at..]
            .iter_mut()
            .filter(|later| kind_of(later) == kind_of(&idle))
        {
            later.predicate = Some(binary(
                is_left.clone(),
                BinaryOperator::And,
                later.predicate.take().unwrap_or_else(always),
            ));
        }
    }
}

/// Where only one `side` of a merge has a row, a bare name of the table's `columns` is that side's.
struct OfOneSide<'a> {
    side: &'a Ident,
    columns: &'a Schema,
    /// A subquery's names are its own.
    depth: usize,
}

impl VisitorMut for OfOneSide<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (Expr::Identifier(name), 0) = (&*expr, self.depth)
            && self
                .columns
                .fields()
                .iter()
                .any(|column| same_name(column.name(), &name.value))
        {
            *expr = Expr::CompoundIdentifier(vec![self.side.clone(), name.clone()]);
        }
        ControlFlow::Continue(())
    }
}

/// Says which side each value comes from. `UPDATE SET *` and `INSERT *` give each of the table's columns the source's
/// column of its name.
async fn name_sides(merge: &mut Merge, state: &SessionState) -> Result<()> {
    if let TableFactor::Derived {
        alias: alias @ None,
        ..
    } = &mut merge.source
    {
        *alias = Some(TableAlias {
            explicit: true,
            name: Ident::new("__source"),
            columns: vec![],
            at: None,
        });
    }
    let (TableFactor::Table { name, .. }, Some(source)) =
        (&merge.table, qualifier_of(&merge.source))
    else {
        return Ok(());
    };
    let (schema, target) = (
        table_of(name, state).await?.1.schema(),
        qualifier_of(&merge.table),
    );
    let names = || {
        schema
            .fields()
            .iter()
            .map(|field| Ident::with_quote('"', field.name()))
    };
    let of_source = |name: Ident| Expr::CompoundIdentifier(vec![source.clone(), name]);
    for clause in &mut merge.clauses {
        let side = match clause.clause_kind {
            MergeClauseKind::Matched => None,
            MergeClauseKind::NotMatchedBySource => target,
            MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => Some(source),
        };
        if let Some(side) = side {
            let _ = VisitMut::visit(
                clause,
                &mut OfOneSide {
                    side,
                    columns: &schema,
                    depth: 0,
                },
            );
        }
        match &mut clause.action {
            MergeAction::Update(MergeUpdateExpr {
                kind: kind @ MergeUpdateKind::Wildcard,
                ..
            }) => {
                let set = |name: Ident| Assignment {
                    target: AssignmentTarget::ColumnName(name.clone().into()),
                    value: of_source(name),
                };
                *kind = MergeUpdateKind::Set(names().map(set).collect());
            }
            MergeAction::Insert(insert) if insert.kind == MergeInsertKind::Wildcard => {
                insert.columns = names().map(ObjectName::from).collect();
                let row = Vec::from_iter(names().map(of_source));
                insert.kind = MergeInsertKind::Values(Values {
                    explicit_row: false,
                    value_keyword: false,
                    rows: vec![Parens::with_empty_span(row)],
                });
            }
            _ => {}
        }
    }
    Ok(())
}
