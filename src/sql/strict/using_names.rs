//! What `*` and a key's bare name stand for, in a query with a `USING` or `NATURAL` join.

use std::collections::HashSet;
use std::mem::take;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, ExcludeSelectItem, Expr, FunctionArg, FunctionArguments, Ident, OrderBy,
    OrderByKind, Query, Select, SelectItem, VisitMut, VisitorMut, WildcardAdditionalOptions,
};

type Context<'a> = &'a dyn RelationPlannerContext;

/// A column of a `FROM`.
#[derive(Clone)]
pub(super) struct Visible {
    pub(super) name: String,
    /// An expression for it that is never ambiguous.
    pub(super) sql: Expr,
    /// For a key, its name in the right table, where it can have another case.
    key_on_right: Option<String>,
}

impl Visible {
    pub(super) fn of(column: Column) -> Self {
        let table = column.relation.iter().flat_map(|table| table.to_vec());
        let sql = match column.relation {
            Some(_) => {
                Expr::CompoundIdentifier(table.chain([column.name.clone()]).map(quoted).collect())
            }
            None => Expr::Identifier(quoted(&column.name)),
        };
        Self {
            name: column.name,
            sql,
            key_on_right: None,
        }
    }

    pub(super) fn key([name, on_right]: [String; 2], sql: Expr) -> Self {
        Self {
            name,
            sql,
            key_on_right: Some(on_right),
        }
    }

    pub(super) fn is_called(&self, name: &str) -> bool {
        self.name == name || self.key_on_right.as_deref() == Some(name)
    }
}

fn quoted(name: impl Into<String>) -> Ident {
    Ident::with_quote('"', name)
}

/// Spells out the stars and the keys of a `select` whose `FROM` has these `columns`.
pub(super) fn resolve_select(
    select: &mut Select,
    order: &mut Option<OrderBy>,
    columns: &[Visible],
    context: Context,
) -> Result<()> {
    let mut items = vec![];
    for mut item in take(&mut select.projection) {
        let name = name_of(&item, context);
        resolve_keys(&mut item, columns, context)?;
        match (item, name) {
            (SelectItem::Wildcard(options), _) => items.extend(star(options, columns, context)?),
            (SelectItem::UnnamedExpr(expr), Some(name)) => items.push(named(expr, &name)),
            (item, _) => items.push(item),
        }
    }
    name_apart(&mut items, context);

    if let Some(OrderByKind::Expressions(keys)) = order.as_mut().map(|order| &mut order.kind) {
        // A bare name in `ORDER BY` means an output column, if there is one.
        let outputs = Vec::from_iter(items.iter().filter_map(|item| name_of(item, context)));
        for key in keys {
            if !matches!(&key.expr, Expr::Identifier(name) if outputs.contains(&context.normalize_ident(name.clone())))
            {
                resolve_keys(key, columns, context)?;
            }
        }
    }
    let from = take(&mut select.from);
    resolve_keys(select, columns, context)?;
    (select.projection, select.from) = (items, from);
    Ok(())
}

fn name_of(item: &SelectItem, context: Context) -> Option<String> {
    let name = match item {
        SelectItem::UnnamedExpr(Expr::Identifier(name)) => name,
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last()?,
        SelectItem::ExprWithAlias { alias, .. } => alias,
        _ => return None,
    };
    Some(context.normalize_ident(name.clone()))
}

fn named(expr: Expr, name: &str) -> SelectItem {
    match expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => SelectItem::UnnamedExpr(expr),
        _ => SelectItem::ExprWithAlias {
            expr,
            alias: quoted(name),
        },
    }
}

/// DataFusion wants no name twice, so in `SELECT day, s.day` the second column is called `s.day`.
fn name_apart(items: &mut [SelectItem], context: Context) {
    let has_alias = |item: &&SelectItem| matches!(item, SelectItem::ExprWithAlias { .. });
    let aliases = items
        .iter()
        .filter(has_alias)
        .filter_map(|item| name_of(item, context));
    let aliases = HashSet::<_>::from_iter(aliases);
    let mut seen = HashSet::new();
    for item in items {
        let is_taken = name_of(item, context).is_some_and(|name| aliases.contains(&name));
        if let SelectItem::UnnamedExpr(expr) = item {
            let mut text = expr.to_string().replace('"', "");
            let is_repeated = !seen.insert(text.to_lowercase());
            if is_repeated || is_taken {
                while !seen.insert(format!("AS {text}")) {
                    text.push('_');
                }
                *item = SelectItem::ExprWithAlias {
                    expr: expr.clone(),
                    alias: quoted(text),
                };
            }
        }
    }
}

fn star(
    options: WildcardAdditionalOptions,
    columns: &[Visible],
    context: Context,
) -> Result<Vec<SelectItem>> {
    let mut columns = columns.to_vec();
    let mut left_out = match options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => vec![],
    };
    if let Some(except) = options.opt_except {
        left_out.push(except.first_element.into());
        left_out.extend(except.additional_elements.into_iter().map(Into::into));
    }
    for name in left_out {
        let parts = name.0.iter().filter_map(|part| part.as_ident().cloned());
        let parts = Vec::from_iter(parts.map(|part| quoted(context.normalize_ident(part))));
        let count = columns.len();
        columns.retain(|column| match &column.sql {
            Expr::CompoundIdentifier(whole) => !whole.ends_with(&parts),
            _ => parts != [quoted(&column.name)],
        });
        if columns.len() == count {
            return plan_err!("* has no column {name} to leave out");
        }
    }
    let mut items = Vec::from_iter(
        columns
            .iter()
            .map(|column| named(column.sql.clone(), &column.name)),
    );
    for new in options.opt_replace.into_iter().flat_map(|all| all.items) {
        let name = context.normalize_ident(new.column_name);
        let Some(place) = columns.iter().position(|column| column.name == name) else {
            return plan_err!("* has no column {name} to replace");
        };
        items[place] = SelectItem::ExprWithAlias {
            expr: new.expr,
            alias: quoted(name),
        };
    }
    Ok(items)
}

/// Replaces each bare name of a key in `syntax`. A subquery is left alone, since its own tables come first.
pub(super) fn resolve_keys(
    syntax: &mut impl VisitMut,
    columns: &[Visible],
    context: Context,
) -> Result<()> {
    let mut resolver = Resolver {
        columns,
        context,
        depth: 0,
        labels: HashSet::new(),
        bound: vec![],
    };
    match syntax.visit(&mut resolver) {
        Break(name) => {
            plan_err!("Column '{name}' is ambiguous: a table outside its USING has it too")
        }
        Continue(()) => Ok(()),
    }
}

struct Resolver<'a> {
    columns: &'a [Visible],
    context: Context<'a>,
    /// How many subqueries the visit is inside.
    depth: usize,
    /// The names that stand for no column, as `day` does in `visits[1].day` and `f(day => 1)`.
    labels: HashSet<*const Expr>,
    /// The parameters of the lambdas that the visit is inside.
    bound: Vec<String>,
}

impl VisitorMut for Resolver<'_> {
    type Break = String;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<String> {
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<String> {
        self.depth -= 1;
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<String> {
        match &*expr {
            Expr::Lambda(lambda) => {
                let names = lambda.params.iter().map(|parameter| parameter.name.clone());
                self.bound
                    .extend(names.map(|name| self.context.normalize_ident(name)));
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                for (place, step) in access_chain.iter().enumerate() {
                    if let AccessExpr::Dot(label) = step {
                        self.labels.insert(label);
                        self.labels
                            .extend((place == 0).then_some(&raw const **root));
                    }
                }
            }
            Expr::Function(call) if let FunctionArguments::List(list) = &call.args => {
                for argument in &list.args {
                    if let FunctionArg::ExprNamed { name, .. } = argument {
                        self.labels.insert(name);
                    }
                }
            }
            _ => {}
        }
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<String> {
        match &*expr {
            Expr::Lambda(lambda) => self.bound.truncate(self.bound.len() - lambda.params.len()),
            Expr::Identifier(name)
                if self.depth == 0 && !self.labels.contains(&&raw const *expr) =>
            {
                let name = self.context.normalize_ident(name.clone());
                match Vec::from_iter(self.columns.iter().filter(|column| column.is_called(&name)))[..]
                {
                    _ if self.bound.contains(&name) => {}
                    [only] if only.key_on_right.is_some() => *expr = only.sql.clone(),
                    ref several if several.iter().any(|column| column.key_on_right.is_some()) => {
                        return Break(name);
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        Continue(())
    }
}
