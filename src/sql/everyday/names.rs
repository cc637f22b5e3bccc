//! Finds the names of a `SELECT` that resolve in no scope: a column in another case, an alias from earlier in the list,
//! a file's `filename`, and the `ALL` of `ORDER BY`.

use std::collections::{BTreeSet, HashMap};
use std::mem::take;
use std::ops::ControlFlow::{self, Continue};

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, DFSchema, DataFusionError, Result, TableReference, plan_err};
use datafusion::logical_expr::planner::{ContextProvider, RelationPlannerContext};
use datafusion::logical_expr::{self as logical, ExprSchemable, Volatility};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::*;

use super::repeated_names::name_apart;
use super::shadows::{Clause, Place, bare_keys, has, means_column};
use crate::names::same_name;
use crate::plan::Provider;
use crate::sql::syntax::{
    check_can_be_copied, constraint_of, flow, name_of_call, outcome, quoted, visit,
};

pub(super) const FILENAME: &str = "filename";

type Context<'a> = &'a mut dyn RelationPlannerContext;

/// The names that a statement's columns and their members can have, by their lower case.
#[derive(Debug, Default)]
pub(super) struct Spellings {
    known: HashMap<String, BTreeSet<String>>,
    /// A write gives no name the benefit of the doubt.
    is_write: bool,
}

impl Spellings {
    pub(super) fn of(statement: &Statement, tables: &[Provider], is_write: bool) -> Self {
        let mut all = Self {
            is_write,
            ..Self::default()
        };
        for table in tables {
            table
                .schema()
                .fields()
                .iter()
                .for_each(|field| all.add_field(field));
        }
        let _ = visit(statement, &mut all);
        all
    }

    fn add(&mut self, name: &str) {
        self.known
            .entry(name.to_lowercase())
            .or_default()
            .insert(name.to_owned());
    }

    fn add_field(&mut self, field: &Field) {
        self.add(field.name());
        match field.data_type() {
            DataType::Struct(members) => members.iter().for_each(|member| self.add_field(member)),
            DataType::List(item) | DataType::LargeList(item) => self.add_field(item),
            _ => {}
        }
    }
}

impl Visitor for Spellings {
    type Break = ();

    fn pre_visit_ident(&mut self, name: &Ident) -> ControlFlow<()> {
        self.add(&name.value);
        Continue(())
    }

    /// A text can name a struct's member, or a column of a `PIVOT`.
    fn pre_visit_value(&mut self, constant: &ValueWithSpan) -> ControlFlow<()> {
        if let Value::SingleQuotedString(name) = &constant.value {
            self.add(name);
        }
        Continue(())
    }
}

/// What the names of one `SELECT` can mean.
pub(super) struct Scope<'a> {
    spellings: &'a Spellings,
    pub(super) columns: DFSchema,
    /// The tables that can have a `filename`, and those whose `filename` is used.
    pub(super) of_files: Vec<TableReference>,
    pub(super) with_filename: Vec<TableReference>,
    aliases: Vec<(String, Expr)>,
    clause: Clause,
    /// The bare names that the query groups by, if it has groups.
    keys: Option<Vec<Ident>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Clone, Copy)]
enum Found {
    Here,
    Outside,
}

impl<'a> Scope<'a> {
    pub(super) fn new(spellings: &'a Spellings) -> Self {
        Self {
            spellings,
            columns: DFSchema::empty(),
            of_files: vec![],
            with_filename: vec![],
            aliases: vec![],
            clause: Clause::Early,
            keys: None,
        }
    }

    pub(super) fn resolve_select(
        &mut self,
        select: &mut Select,
        order: &mut Option<OrderBy>,
        context: Context,
    ) -> Result<()> {
        select
            .from
            .iter_mut()
            .for_each(|joined| self.resolve_using(joined));
        self.resolve(&mut select.from, context)?;
        self.resolve(&mut select.named_window, context)?;
        for item in &mut select.projection {
            let written = match item {
                SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(name.clone()),
                _ => None,
            };
            if let Some(name) = &written {
                self.check_scope(name, context)?;
            }
            self.resolve(item, context)?;
            match item {
                SelectItem::ExprWithAlias { expr, alias } => self
                    .aliases
                    .push((context.normalize_ident(alias.clone()), expr.clone())),
                SelectItem::UnnamedExpr(expr @ Expr::Nested(_)) if let Some(alias) = written => {
                    let alias =
                        Ident::with_quote('"', format!("{}:{}", alias.value, self.aliases.len()));
                    *item = SelectItem::ExprWithAlias {
                        expr: expr.clone(),
                        alias,
                    };
                }
                SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                    self.resolve_star(options)
                }
                _ => {}
            }
        }
        name_apart(&mut select.projection, &self.columns, context);
        self.resolve(&mut select.selection, context)?;
        let is_grouped = select.group_by != GroupByExpr::Expressions(vec![], vec![])
            || self
                .aliases
                .iter()
                .any(|(_, value)| has_total(value, context.context_provider()));
        self.keys = is_grouped.then(|| bare_keys(select));
        self.clause = Clause::GroupBy;
        self.resolve(&mut select.group_by, context)?;
        self.clause = Clause::Having;
        self.resolve(&mut select.having, context)?;
        self.clause = Clause::Qualify;
        self.resolve(&mut select.qualify, context)?;
        self.clause = Clause::Late;
        self.resolve(&mut select.distinct, context)?;
        self.resolve(order, context)?;
        if let Some(order) = order
            && let OrderByKind::Expressions(keys) = &mut order.kind
            && let [
                OrderByExpr {
                    expr: Expr::Identifier(name),
                    options,
                    with_fill: None,
                },
            ] = &mut keys[..]
            && name.to_string().eq_ignore_ascii_case("all")
            && self.find(std::slice::from_ref(name), context).is_none()
            && self.aliases.iter().all(|(alias, _)| alias != "all")
        {
            order.kind = OrderByKind::All(take(options));
        }
        Ok(())
    }

    /// Resolves the names of `part`, but for those of its subqueries, which have their own turn.
    pub(super) fn resolve(&mut self, part: &mut impl VisitMut, context: Context) -> Result<()> {
        outcome(part.visit(&mut Resolver {
            scope: self,
            context,
            depth: 0,
            parameters: vec![],
            totals: 0,
            windows: 0,
        }))
    }

    fn resolve_using(&self, joined: &mut TableWithJoins) {
        for join in &mut joined.joins {
            if let Some(JoinConstraint::Using(names)) = constraint_of(&mut join.join_operator) {
                names
                    .iter_mut()
                    .for_each(|name| respell_last(name, &self.columns));
            }
        }
    }

    fn resolve_star(&self, options: &mut WildcardAdditionalOptions) {
        match &mut options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => respell_last(name, &self.columns),
            Some(ExcludeSelectItem::Multiple(names)) => names
                .iter_mut()
                .for_each(|name| respell_last(name, &self.columns)),
            None => {}
        }
        let excepted = options.opt_except.iter_mut().flat_map(|list| {
            [&mut list.first_element]
                .into_iter()
                .chain(&mut list.additional_elements)
        });
        let replaced = options
            .opt_replace
            .iter_mut()
            .flat_map(|list| &mut list.items)
            .map(|item| &mut item.column_name);
        excepted
            .chain(replaced)
            .for_each(|name| respell(name, &self.columns));
    }

    /// Where DataFusion finds the name of these `parts`, if anywhere.
    fn find(&self, parts: &[Ident], context: Context) -> Option<Found> {
        match context
            .sql_expr_to_logical_expr(expr_of(parts.to_vec()), &self.columns)
            .ok()?
        {
            logical::Expr::Column(column) => {
                self.columns.has_column(&column).then_some(Found::Here)
            }
            logical::Expr::OuterReferenceColumn(..) => Some(Found::Outside),
            member => member.get_type(&self.columns).ok().map(|_| Found::Here),
        }
    }

    /// Fails if `name` is an outer column as it stands, and one of this query's in another case. It would then mean the
    /// former, so that `id IN (SELECT Id FROM gone)` holds for every row.
    fn check_scope(&self, name: &Ident, context: Context) -> Result<()> {
        let mut own = name.clone();
        respell(&mut own, &self.columns);
        match own != *name && self.find(std::slice::from_ref(name), context) == Some(Found::Outside)
        {
            true => plan_err!(
                "{name}{} can be the subquery's {own}, or a column of the query around it. Write {own} in quotes, or the outer table before the name",
                name.span.start
            ),
            false => Ok(()),
        }
    }

    /// The column of this `name` with its table, if DataFusion would take the bare name for an alias.
    fn past_alias(&self, name: &Ident, context: Context) -> Option<Expr> {
        let name = context.normalize_ident(name.clone());
        self.aliases.iter().find(|(alias, _)| *alias == name)?;
        let column = self
            .columns
            .qualified_field_with_unqualified_name(&name)
            .ok()?;
        Some(expr_of(quoted(&Column::from(column))))
    }

    /// In `SELECT sum(qty) AS qty … HAVING qty > 1`, DataFusion would take the column, which no group has.
    fn hidden_total(&self, name: &Ident, context: Context) -> Option<Expr> {
        let name = context.normalize_ident(name.clone());
        let (_, value) = self.aliases.iter().find(|(alias, _)| *alias == name)?;
        let is_copied = matches!(self.clause, Clause::Having | Clause::Qualify)
            && has_total(value, context.context_provider())
            && self.columns.has_column_with_unqualified_name(&name)
            && check_copy(&name, value, context.context_provider()).is_ok();
        is_copied.then(|| Expr::Nested(Box::new(value.clone())))
    }

    /// Gives the last of the `parts` the one spelling by which they are found. Tells whether they are.
    fn respell_end(&self, parts: &mut [Ident], context: Context) -> Result<bool> {
        let (at, written) = (parts.len() - 1, parts[parts.len() - 1].clone());
        if self.find(parts, context).is_some() {
            return Ok(true);
        }
        let known = self
            .spellings
            .known
            .get(&written.value.to_lowercase())
            .filter(|_| written.quote_style.is_none());
        let mut found = vec![];
        for name in known.into_iter().flatten() {
            parts[at] = Ident {
                value: name.clone(),
                quote_style: Some('"'),
                ..written
            };
            found.extend(
                self.find(parts, context)
                    .map(|place| (place, parts[at].clone())),
            );
        }
        found.sort();
        match &found[..] {
            [(a, first), (b, second), ..] if a == b => plan_err!(
                "{written}{} can be {first} or {second}. Write one of them, in quotes",
                written.span.start
            ),
            [(_, first), ..] => {
                parts[at] = first.clone();
                Ok(true)
            }
            [] => Ok(false),
        }
    }

    /// `t.a` is first taken for a table's column, and then for a column's member.
    fn in_another_case(&self, parts: &[Ident], context: Context) -> Result<Option<Expr>> {
        'column: for column in [1, 2, 0].into_iter().filter(|at| *at < parts.len()) {
            let mut parts = parts.to_vec();
            for end in column..parts.len() {
                if !self.respell_end(&mut parts[..=end], context)? {
                    continue 'column;
                }
            }
            return Ok(Some(expr_of(parts)));
        }
        Ok(None)
    }

    /// What is to stand for the name of these `parts`. An aggregate's alias means nothing inside an aggregate.
    fn meaning(&mut self, parts: &[Ident], place: Place, context: Context) -> Result<Option<Expr>> {
        let in_total = place.in_total;
        let is_column_first = means_column(&parts[0], self.clause, place, self.keys.as_deref());
        if self.find(parts, context).is_some() {
            let [name] = parts else {
                return Ok(None);
            };
            if self.spellings.is_write || self.columns.has_column_with_unqualified_name(&name.value)
            {
                self.check_scope(name, context)?;
            }
            if !is_column_first && let Some(total) = self.hidden_total(name, context) {
                return Ok(Some(total));
            }
            return Ok(self
                .past_alias(name, context)
                .filter(|_| is_column_first && self.clause != Clause::Early));
        }
        let alias = match parts {
            [name] => {
                let exact = context.normalize_ident(name.clone());
                let alike = self
                    .aliases
                    .iter()
                    .filter(|(alias, _)| name.quote_style.is_none() && same_name(alias, &exact));
                let mut aliases = self
                    .aliases
                    .iter()
                    .filter(|(alias, _)| *alias == exact)
                    .chain(alike);
                aliases
                    .find(|(_, value)| !in_total || !has_total(value, context.context_provider()))
            }
            _ => None,
        };
        // From `GROUP BY` on, DataFusion itself finds an alias.
        let known_alias = alias.filter(|_| self.clause != Clause::Early && !in_total);
        let known_alias =
            known_alias.map(|(alias, _)| Expr::Identifier(Ident::with_quote('"', alias)));
        if known_alias.is_some() && !is_column_first {
            return Ok(known_alias);
        }
        if let Some(found) = self.in_another_case(parts, context)?.or(known_alias) {
            return Ok(Some(match &found {
                Expr::Identifier(name) if is_column_first => {
                    self.past_alias(name, context).unwrap_or(found)
                }
                _ => found,
            }));
        }
        if let Some((alias, value)) = alias {
            check_copy(alias, value, context.context_provider())?;
            return Ok(Some(Expr::Nested(Box::new(value.clone()))));
        }
        let filename = self.filename(parts, context);
        match parts {
            [name]
                if filename.is_none()
                    && self.of_files.len() > 1
                    && same_name(&name.value, FILENAME) =>
            {
                plan_err!(
                    "Several tables have a filename{}. Write one of them before it",
                    name.span.start
                )
            }
            _ => Ok(filename),
        }
    }

    fn filename(&mut self, parts: &[Ident], context: Context) -> Option<Expr> {
        let (name, qualifier) = parts.split_last()?;
        let is_free = !self.columns.has_column_with_unqualified_name(FILENAME);
        (is_free && context.normalize_ident(name.clone()) == FILENAME).then_some(())?;
        let named = context
            .object_name_to_table_reference(qualifier.to_vec().into())
            .ok();
        let tables = self
            .of_files
            .iter()
            .filter(|table| named.as_ref().is_none_or(|named| named.resolved_eq(table)));
        let [table] = Vec::from_iter(tables)[..] else {
            return None;
        };
        self.with_filename.push(table.clone());
        Some(expr_of(quoted(&Column::new(Some(table.clone()), FILENAME))))
    }
}

/// Gives a `name` without quotes the spelling of the columns that have it in any case, if they agree.
pub(super) fn respell(name: &mut Ident, columns: &DFSchema) {
    let names = columns.fields().iter().map(|field| field.name());
    let alike = BTreeSet::from_iter(names.filter(|known| same_name(known, &name.value)));
    if let ([only], None) = (&Vec::from_iter(alike)[..], name.quote_style) {
        (name.value, name.quote_style) = (String::clone(only), Some('"'));
    }
}

pub(super) fn respell_last(name: &mut ObjectName, columns: &DFSchema) {
    if let Some(ObjectNamePart::Identifier(last)) = name.0.last_mut() {
        respell(last, columns);
    }
}

fn expr_of(parts: Vec<Ident>) -> Expr {
    match <[_; 1]>::try_from(parts) {
        Ok([name]) => Expr::Identifier(name),
        Err(parts) => Expr::CompoundIdentifier(parts),
    }
}

fn check_copy(alias: &str, value: &Expr, functions: &dyn ContextProvider) -> Result<()> {
    let is_volatile = |name: &str| {
        functions
            .get_function_meta(name)
            .is_some_and(|f| f.signature().volatility == Volatility::Volatile)
    };
    check_can_be_copied(value, &format!("The alias {alias}"), is_volatile)
}

fn is_total(expr: &Expr, functions: &dyn ContextProvider) -> bool {
    matches!(expr, Expr::Function(call) if call.over.is_none() && functions.get_aggregate_meta(&name_of_call(call)).is_some())
}

fn has_total(expr: &Expr, functions: &dyn ContextProvider) -> bool {
    has(expr, |part| is_total(part, functions))
}

fn is_window(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(call) if call.over.is_some())
}

struct Resolver<'a, 's> {
    scope: &'a mut Scope<'s>,
    context: Context<'a>,
    /// How many subqueries, aggregates and windows the visit is inside, and the parameters of the lambdas that it is inside.
    depth: usize,
    totals: usize,
    windows: usize,
    parameters: Vec<String>,
}

impl VisitorMut for Resolver<'_, '_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.depth -= 1;
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        self.totals += usize::from(is_total(expr, self.context.context_provider()));
        self.windows += usize::from(is_window(expr));
        // No one means to compare an outer column with itself.
        if let (Expr::BinaryOp { left, right, .. }, 0) = (&*expr, self.depth)
            && let (Expr::Identifier(name), Expr::CompoundIdentifier(parts))
            | (Expr::CompoundIdentifier(parts), Expr::Identifier(name)) = (&**left, &**right)
            && parts
                .last()
                .is_some_and(|last| same_name(&last.value, &name.value))
        {
            flow(self.scope.check_scope(name, self.context))?;
        }
        if let Expr::Lambda(lambda) = expr {
            self.parameters.extend(
                lambda
                    .params
                    .iter()
                    .map(|parameter| parameter.name.value.clone()),
            );
        }
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        self.totals -= usize::from(is_total(expr, self.context.context_provider()));
        self.windows -= usize::from(is_window(expr));
        let parts = match expr {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(parts) => parts,
            Expr::Lambda(lambda) => {
                self.parameters
                    .truncate(self.parameters.len() - lambda.params.len());
                return Continue(());
            }
            _ => return Continue(()),
        };
        if self.depth > 0
            || self
                .parameters
                .iter()
                .any(|name| same_name(name, &parts[0].value))
        {
            return Continue(());
        }
        let place = Place {
            in_total: self.totals > 0,
            in_window: self.windows > 0,
        };
        if let Some(meaning) = flow(self.scope.meaning(parts, place, self.context))? {
            *expr = meaning;
        }
        Continue(())
    }
}
