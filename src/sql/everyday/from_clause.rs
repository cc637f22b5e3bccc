//! Other engines' tables and joins: `ASOF JOIN … ON`, `LATERAL VIEW`, `TABLESAMPLE` and `WITH ORDINALITY`.

use std::mem::{replace, swap, take};
use std::ops::ControlFlow::{Break, Continue};

use datafusion::common::{Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::*;

use super::tokens::AS_OF;
use crate::names::same_name;
use crate::sql::syntax::{
    alias, binary, call, filled, name_of_call, query_of, select_all, select_from, subquery,
    table_named, values_of,
};

pub(super) fn respell_joins(select: &mut Select) -> Result<()> {
    use JoinOperator::{Anti, FullOuter, LeftAnti, LeftSemi, Right, RightOuter, Semi};
    let mut matched = vec![];
    for tables in &mut select.from {
        let before = matched.len();
        for join in &mut tables.joins {
            match &mut join.join_operator {
                Semi(on) => join.join_operator = LeftSemi(replace(on, JoinConstraint::None)),
                Anti(on) => join.join_operator = LeftAnti(replace(on, JoinConstraint::None)),
                Right(_) | RightOuter(_) | FullOuter(_) if matched.len() > before => {
                    return not_impl_err!(
                        "A right or full join cannot follow an ASOF JOIN. Put that in a subquery"
                    );
                }
                other => matched.extend(as_of(other, &join.relation)?),
            }
        }
    }
    if !matched.is_empty() {
        matched.extend(
            select
                .selection
                .take()
                .map(|test| Expr::Nested(test.into())),
        );
        select.selection = all_of(matched);
    }
    for view in take(&mut select.lateral_views) {
        let Some(last) = select.from.last_mut() else {
            return plan_err!("LATERAL VIEW needs a table");
        };
        last.joins.push(lateral_view(view)?);
    }
    Ok(())
}

fn all_of(tests: Vec<Expr>) -> Option<Expr> {
    tests
        .into_iter()
        .reduce(|a, b| binary(a, BinaryOperator::And, b))
}

fn conjuncts(test: Expr) -> Vec<Expr> {
    match test {
        Expr::Nested(inner) => conjuncts(*inner),
        Expr::BinaryOp {
            left,
            op: BinaryOperator::And,
            right,
        } => [conjuncts(*left), conjuncts(*right)].concat(),
        other => vec![other],
    }
}

fn is_marked(on: &Expr) -> bool {
    match on {
        Expr::BinaryOp { left, .. } => is_marked(left),
        Expr::Identifier(name) => name.value == AS_OF,
        _ => false,
    }
}

/// DataFusion's `ASOF JOIN` keeps a row without a match, as DuckDB's `ASOF LEFT JOIN` does. For the inner kind this
/// returns the inequality, which only the matched rows pass.
fn as_of(join: &mut JoinOperator, right: &TableFactor) -> Result<Option<Expr>> {
    use BinaryOperator::{Gt, GtEq, Lt, LtEq};
    use JoinOperator::{Inner, Join, Left, LeftOuter};
    let is_inner = matches!(join, Join(_) | Inner(_));
    let (Join(constraint) | Inner(constraint) | Left(constraint) | LeftOuter(constraint)) = join
    else {
        return Ok(None);
    };
    let JoinConstraint::On(on) = constraint else {
        return Ok(None);
    };
    if !is_marked(on) {
        return Ok(None);
    }
    let is_inequality = |test: &Expr| {
        matches!(
            test,
            Expr::BinaryOp {
                op: Gt | GtEq | Lt | LtEq,
                ..
            }
        )
    };
    let (inequalities, keys): (Vec<_>, Vec<_>) = conjuncts(on.clone())
        .into_iter()
        .skip(1)
        .partition(is_inequality);
    let [inequality] = &inequalities[..] else {
        return plan_err!(
            "An ASOF JOIN needs one inequality in its ON, and otherwise only equalities"
        );
    };
    *join = JoinOperator::AsOf {
        match_condition: left_side_first(inequality.clone(), right),
        constraint: all_of(keys).map_or(JoinConstraint::None, JoinConstraint::On),
    };
    Ok(is_inner.then(|| inequality.clone()))
}

/// DataFusion wants the left table's value on the left of the `inequality`. Only a qualifier can tell here which that is.
fn left_side_first(mut inequality: Expr, right_table: &TableFactor) -> Expr {
    use BinaryOperator::{Gt, GtEq, Lt, LtEq};
    let name = match right_table {
        TableFactor::Table {
            alias: Some(alias), ..
        }
        | TableFactor::Derived {
            alias: Some(alias), ..
        } => Some(&alias.name),
        TableFactor::Table { name, .. } => name.0.last().and_then(|name| name.as_ident()),
        _ => None,
    };
    let is_of_right = |side: &Expr| {
        let found = visit_expressions(side, |part| match part {
            Expr::CompoundIdentifier(parts) => Break(
                parts
                    .iter()
                    .any(|part| name.is_some_and(|name| same_name(&name.value, &part.value))),
            ),
            _ => Continue(()),
        });
        found.break_value()
    };
    if let Expr::BinaryOp { left, op, right } = &mut inequality
        && is_of_right(left).or(is_of_right(right).map(|is_it| !is_it)) == Some(true)
    {
        swap(left, right);
        *op = match op {
            Gt => Lt,
            GtEq => LtEq,
            Lt => Gt,
            _ => GtEq,
        };
    }
    inequality
}

fn lateral_view(view: LateralView) -> Result<Join> {
    let LateralView {
        lateral_view: generator,
        lateral_view_name,
        lateral_col_alias: mut names,
        outer,
    } = view;
    let (function, values) = match &generator {
        Expr::Function(call) => (name_of_call(call), values_of(call).unwrap_or_default()),
        _ => Default::default(),
    };
    let (lists, usual): (_, &[_]) = match (function.trim_end_matches("_outer"), &values[..]) {
        ("explode", [list]) => (vec![Expr::clone(list)], &["col"]),
        ("posexplode", [list]) => (
            vec![
                filled("range(0, array_length(l))", &[("l", list)])?,
                Expr::clone(list),
            ],
            &["pos", "col"],
        ),
        _ => return not_impl_err!("LATERAL VIEW takes explode or posexplode, and not {generator}"),
    };
    if names.is_empty() {
        names = usual.iter().copied().map(Ident::new).collect();
    }
    let name = lateral_view_name
        .0
        .last()
        .and_then(|name| name.as_ident())
        .cloned();
    let columns = names.into_iter().map(|name| TableAliasColumnDef {
        name,
        data_type: None,
    });
    let always = JoinConstraint::On(Expr::value(Value::Boolean(true)));
    Ok(Join {
        relation: TableFactor::UNNEST {
            alias: name.map(|name| TableAlias {
                columns: columns.collect(),
                ..alias(name)
            }),
            array_exprs: lists,
            with_offset: false,
            with_offset_alias: None,
            with_ordinality: false,
        },
        global: false,
        join_operator: match outer || function.ends_with("_outer") {
            true => JoinOperator::Left(always),
            false => JoinOperator::CrossJoin(JoinConstraint::None),
        },
    })
}

pub(super) fn respell_table(table: &mut TableFactor) -> Result<()> {
    if let TableFactor::Table { name, .. } = table
        && let [format, path] = &name.0[..]
        && let Some(path) = path
            .as_ident()
            .filter(|path| path.quote_style == Some('`') && path.value.contains('/'))
        && ["parquet", "csv", "json", "delta"].contains(&&*format.to_string().to_lowercase())
    {
        *name = Ident::with_quote('\'', &path.value).into();
    }
    if let Some(list) = lateral_series(table) {
        *table = list;
    }
    let (sample, name) = match table {
        TableFactor::UNNEST {
            alias,
            array_exprs: lists,
            with_ordinality,
            ..
        } => {
            let named = alias.as_ref().map_or(0, |alias| alias.columns.len());
            if let [map] = &lists[..]
                && named == 2 + usize::from(*with_ordinality)
            {
                *lists =
                    Vec::from(["map_keys", "map_values"].map(|part| call(part, vec![map.clone()])));
            }
            if take(with_ordinality) {
                let lengths = lists
                    .iter()
                    .map(|list| call("array_length", vec![list.clone()]));
                lists.push(filled(
                    "generate_series(1, n)",
                    &[("n", &call("greatest", lengths.collect()))],
                )?);
            }
            return Ok(());
        }
        TableFactor::Table {
            sample,
            alias: own,
            name,
            ..
        } if sample.is_some() => {
            let last = name.0.last().and_then(|name| name.as_ident()).cloned();
            (sample.take(), own.take().or(last.map(alias)))
        }
        TableFactor::Derived { sample, alias, .. } if sample.is_some() => {
            (sample.take(), alias.take())
        }
        _ => return Ok(()),
    };
    if let Some(
        TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample),
    ) = sample
    {
        *table = subquery(sampled(replace(table, table_named(vec![])), &sample)?, name);
    }
    Ok(())
}

/// `generate_series(1, t.n)` as a table, whose function would take only constants.
fn lateral_series(table: &TableFactor) -> Option<TableFactor> {
    let (TableFactor::Table {
        name,
        args: Some(TableFunctionArgs { args, .. }),
        alias: own,
        with_ordinality,
        sample: None,
        ..
    }
    | TableFactor::Function {
        name,
        args,
        alias: own,
        with_ordinality,
        ..
    }) = table
    else {
        return None;
    };
    let name = name.to_string().to_lowercase();
    let reads_a_column = visit_expressions(args, |part| match part {
        // A parameter is a name that begins with `@`.
        Expr::Identifier(name) if name.value.starts_with('@') => Continue(()),
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => Break(()),
        _ => Continue(()),
    });
    (matches!(&*name, "generate_series" | "range") && reads_a_column.is_break()).then_some(())?;
    let values = args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value.clone()),
        _ => None,
    });
    let mut known_as = own.clone().unwrap_or(alias(Ident::new(&name)));
    if known_as.columns.is_empty() {
        known_as
            .columns
            .push(TableAliasColumnDef::from_name("value"));
    }
    Some(TableFactor::UNNEST {
        alias: Some(known_as),
        array_exprs: vec![call(&name, values.collect::<Option<_>>()?)],
        with_offset: false,
        with_offset_alias: None,
        with_ordinality: *with_ordinality,
    })
}

/// Each row is drawn by itself, whatever the method.
fn sampled(table: TableFactor, sample: &TableSample) -> Result<Query> {
    let TableSample {
        modifier: _,
        name: method,
        quantity: Some(size),
        seed: None,
        bucket: None,
        offset: None,
    } = sample
    else {
        return not_impl_err!(
            "TABLESAMPLE takes a number of ROWS or a PERCENT, and no seed, bucket or offset"
        );
    };
    match (&size.unit, method) {
        (Some(TableSampleUnit::Rows), _) => {
            let key = OrderByExpr {
                expr: call("random", vec![]),
                options: Default::default(),
                with_fill: None,
            };
            Ok(Query {
                order_by: Some(OrderBy {
                    kind: OrderByKind::Expressions(vec![key]),
                    interpolate: None,
                }),
                limit_clause: Some(LimitClause::LimitOffset {
                    limit: Some(size.value.clone()),
                    offset: None,
                    limit_by: vec![],
                }),
                ..query_of(select_all(vec![table]))
            })
        }
        (None, None) => plan_err!(
            "Say whether a sample is of {0} ROWS or of {0} PERCENT",
            size.value
        ),
        _ => {
            let selection = Some(filled("random() * 100 < share", &[("share", &size.value)])?);
            Ok(query_of(SetExpr::Select(Box::new(Select {
                selection,
                ..select_from(vec![table])
            }))))
        }
    }
}
