//! Other engines' syntax that the parser reads and DataFusion does not plan, in words that it does.

use std::mem::{replace, take};
use std::ops::ControlFlow::{self, Continue};
use std::sync::LazyLock;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, *};
use regex::{Captures, Regex};

use super::copy_options::translate_options;
use super::from_clause::{respell_joins, respell_table};
use super::tokens::LAMBDA;
use crate::sql::syntax::{
    arguments_mut, binary, call, flow, name_of_call, outcome, text, visit_mut,
};

pub(in crate::sql) fn respell(statement: &mut Statement) -> Result<()> {
    if let Statement::CopyTo(copy) = statement {
        translate_options(copy)?;
    }
    outcome(visit_mut(statement, &mut Spellings))
}

pub(super) struct Spellings;

type Flow = ControlFlow<DataFusionError>;

impl VisitorMut for Spellings {
    type Break = DataFusionError;

    /// Whatever a session makes ends with it.
    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> Flow {
        match statement {
            ast::Statement::CreateTable(create) => {
                create.temporary = false;
                create
                    .columns
                    .iter_mut()
                    .for_each(|column| respell_type(&mut column.data_type));
            }
            ast::Statement::CreateView(create) => create.temporary = false,
            _ => {}
        }
        Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        let none = LimitClause::LimitOffset {
            limit: None,
            offset: None,
            limit_by: vec![],
        };
        if query
            .fetch
            .as_ref()
            .is_some_and(|fetch| !fetch.with_ties && !fetch.percent)
            && let LimitClause::LimitOffset {
                limit: limit @ None,
                ..
            } = query.limit_clause.get_or_insert(none)
        {
            let rows = query.fetch.take().and_then(|fetch| fetch.quantity);
            *limit = rows.or(Some(number("1")));
        }
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        for NamedWindowDefinition(_, window) in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = window {
                respell_frame(window);
            }
        }
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            keys.retain(|key| *key != Expr::Tuple(vec![]));
        }
        flow(respell_joins(select))
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> Flow {
        flow(respell_table(table))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        if let Some(new) = respelled(expr) {
            *expr = new;
        }
        Continue(())
    }
}

fn number(digits: &str) -> Expr {
    Expr::value(Value::Number(digits.to_owned(), false))
}

fn taken(expr: &mut Expr) -> Expr {
    replace(expr, Expr::value(Value::Null))
}

/// What is to replace `expr`, unless that can be changed in place.
fn respelled(expr: &mut Expr) -> Option<Expr> {
    match expr {
        Expr::BinaryOp { left, op, right } => {
            let name = match op {
                BinaryOperator::Arrow => "json_extract",
                BinaryOperator::LongArrow => "json_extract_string",
                BinaryOperator::DuckIntegerDivide => "div",
                _ => return None,
            };
            Some(call(name, vec![taken(left), taken(right)]))
        }
        Expr::RLike {
            negated,
            expr,
            pattern,
            ..
        } => {
            let test = call("regexp_like", vec![taken(expr), taken(pattern)]);
            Some(match negated {
                true => Expr::UnaryOp {
                    op: UnaryOperator::Not,
                    expr: test.into(),
                },
                false => test,
            })
        }
        Expr::Interval(span) if span.leading_field.is_some() && !is_constant(&span.value) => {
            let count = Expr::Nested(replace(&mut span.value, text("1").into()));
            Some(Expr::Nested(
                binary(count, BinaryOperator::Multiply, taken(expr)).into(),
            ))
        }
        Expr::Cast { data_type, .. } | Expr::TypedString(TypedString { data_type, .. }) => {
            respell_type(data_type);
            None
        }
        // DataFusion plans the items of `[x]` without the outer query's columns, or a lambda's parameters.
        Expr::Array(list) if !list.elem.iter().all(is_literal) => {
            Some(call("make_array", take(&mut list.elem)))
        }
        Expr::CompoundFieldAccess { access_chain, .. } => {
            for step in access_chain {
                if let AccessExpr::Subscript(Subscript::Slice {
                    lower_bound,
                    upper_bound,
                    ..
                }) = step
                {
                    lower_bound.get_or_insert(number("1"));
                    upper_bound.get_or_insert(number("2147483647"));
                }
            }
            None
        }
        Expr::Function(call) => respelled_call(call),
        _ => None,
    }
}

fn is_literal(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(_) | Expr::Array(_))
}

fn is_constant(expr: &Expr) -> bool {
    match expr {
        Expr::Value(constant) => !matches!(constant.value, Value::Placeholder(_)),
        Expr::UnaryOp { expr, .. } => is_constant(expr),
        // DataFusion reads `INTERVAL '1' + '2' DAY` by itself.
        Expr::BinaryOp { .. } => true,
        _ => false,
    }
}

fn respelled_call(function: &mut Function) -> Option<Expr> {
    if let Some(WindowType::WindowSpec(window)) = &mut function.over {
        respell_frame(window);
    }
    let name = name_of_call(function);
    // DataFusion's `any_value` ignores an order.
    if name == "any_value"
        && matches!(&function.args, FunctionArguments::List(list) if !list.clauses.is_empty())
    {
        function.name = Ident::new("arbitrary").into();
    }
    let arguments = arguments_mut(function)?;
    arguments.iter_mut().for_each(restore_lambda);
    match (name.as_str(), &mut arguments[..]) {
        ("try", [FunctionArg::Unnamed(FunctionArgExpr::Expr(risky))]) => without_error(risky),
        ("sum" | "avg", [FunctionArg::Unnamed(FunctionArgExpr::Expr(test))]) if is_test(test) => {
            *test = call("int", vec![taken(test)]);
            None
        }
        (
            "regexp_replace",
            [
                _,
                FunctionArg::Unnamed(FunctionArgExpr::Expr(pattern)),
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(new))),
                ..,
            ],
        ) => {
            if let Value::SingleQuotedString(new) = &mut new.value {
                let pattern = match pattern {
                    Expr::Value(pattern) => pattern
                        .clone()
                        .into_string()
                        .and_then(|text| Regex::new(&text).ok()),
                    _ => None,
                };
                *new = with_plain_dollars(new, pattern.as_ref());
            }
            None
        }
        ("struct_pack", members) => {
            let member = |argument: &FunctionArg| match argument.clone() {
                FunctionArg::Named {
                    name,
                    arg: FunctionArgExpr::Expr(value),
                    ..
                } => Some([text(&name.value), value]),
                _ => None,
            };
            let members: Vec<_> = members.iter().map(member).collect::<Option<_>>()?;
            Some(call("named_struct", members.concat()))
        }
        _ => None,
    }
}

fn is_test(expr: &Expr) -> bool {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    match expr {
        Expr::Nested(inner) => is_test(inner),
        Expr::BinaryOp { op, .. } => matches!(op, And | Eq | Gt | GtEq | Lt | LtEq | NotEq | Or),
        other => matches!(
            other,
            Expr::IsNull(_)
                | Expr::IsNotNull(_)
                | Expr::InList { .. }
                | Expr::Between { .. }
                | Expr::Like { .. }
        ),
    }
}

/// DataFusion would garble the `replacement` `$\1`, which is a dollar and a group. It would drop `$1x`, a group and an `x`,
/// and the `$5` or `$US` that is no group of the `pattern`.
fn with_plain_dollars(replacement: &str, pattern: Option<&Regex>) -> String {
    static DOLLAR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$(\$|\\|\d+|\w+)").expect("the pattern is valid"));
    let is_group = |name: &str| {
        pattern.is_none_or(|pattern| {
            let mut groups = pattern.capture_names().enumerate();
            groups.any(|(number, own)| own == Some(name) || name.parse() == Ok(number))
        })
    };
    let respell = |found: &Captures| match &found[1] {
        "$" => "$$".to_owned(),
        group if group != "\\" && is_group(group) => format!("${{{group}}}"),
        text => format!("$${text}"),
    };
    DOLLAR.replace_all(replacement, respell).into_owned()
}

fn restore_lambda(argument: &mut FunctionArg) {
    if let FunctionArg::Named {
        name,
        arg: FunctionArgExpr::Expr(body),
        ..
    } = argument
        && let Some(names) = name.value.strip_prefix(LAMBDA)
    {
        let parameter = |name| LambdaFunctionParameter {
            name: Ident::new(name),
            data_type: None,
        };
        let lambda = Expr::Lambda(LambdaFunction {
            params: OneOrManyWithParens::Many(names.split(' ').map(parameter).collect()),
            body: taken(body).into(),
            syntax: LambdaSyntax::Arrow,
        });
        *argument = FunctionArg::Unnamed(lambda.into());
    }
}

/// `try(x)`, where the last step of `x` has a form that gives NULL for an error.
fn without_error(risky: &mut Expr) -> Option<Expr> {
    match risky {
        Expr::Cast { kind, .. } => *kind = CastKind::TryCast,
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Divide,
            right,
        } => {
            return Some(call("try_divide", vec![taken(left), taken(right)]));
        }
        Expr::Function(call) if matches!(&*name_of_call(call), "date_parse" | "strptime") => {
            call.name = Ident::new(format!("try_{}", name_of_call(call))).into();
        }
        _ => return None,
    }
    Some(taken(risky))
}

/// A frame takes `INTERVAL '2' DAY`, and not `INTERVAL 2 DAY`.
fn respell_frame(window: &mut WindowSpec) {
    use WindowFrameBound::{Following, Preceding};
    let Some(frame) = &mut window.window_frame else {
        return;
    };
    for bound in [&mut frame.start_bound]
        .into_iter()
        .chain(&mut frame.end_bound)
    {
        if let Preceding(Some(distance)) | Following(Some(distance)) = bound
            && let Expr::Interval(span) = &mut **distance
            && let Expr::Value(count) = &mut *span.value
            && let Value::Number(digits, _) = &mut count.value
        {
            count.value = Value::SingleQuotedString(take(digits));
        }
    }
}

fn respell_type(data_type: &mut DataType) {
    *data_type = match data_type {
        DataType::Datetime(places) => DataType::Timestamp(*places, TimezoneInfo::None),
        DataType::TimestampNtz(places) => DataType::Timestamp(*places, TimezoneInfo::None),
        DataType::JSON => DataType::Varchar(None),
        DataType::HugeInt => DataType::Decimal(ExactNumberInfo::PrecisionAndScale(38, 0)),
        DataType::UTinyInt => DataType::TinyIntUnsigned(None),
        DataType::USmallInt => DataType::SmallIntUnsigned(None),
        DataType::UBigInt => DataType::BigIntUnsigned(None),
        DataType::Blob(None) | DataType::Varbinary(None) | DataType::Binary(None) => {
            DataType::Bytea
        }
        DataType::Custom(name, _) => match name.to_string().to_lowercase().as_str() {
            "long" => DataType::BigInt(None),
            "short" => DataType::SmallInt(None),
            "uinteger" => DataType::IntUnsigned(None),
            _ => return,
        },
        _ => return,
    }
}
