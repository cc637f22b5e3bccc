//! Computes a correlated subquery for every value of its outer columns, the *keys*, at once.
//!
//! ```text
//! SELECT status FROM orders WHERE customer = outer.id ORDER BY ts LIMIT 1
//! SELECT status, key FROM orders, (SELECT DISTINCT id AS key FROM outer) WHERE customer = key
//!     QUALIFY row_number() OVER (PARTITION BY key ORDER BY ts) <= 1
//! ```
//!
//! The distinct keys are the *domain*. Where each key equals a value of the subquery's own, as here, that value serves
//! as the key, and the domain is not needed. This is the method of Neumann and Kemper, "Unnesting Arbitrary Queries".

use std::cell::Cell;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, JoinType, NullHandling, Result, not_impl_err};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, ExprSchemable, FetchType, Join, Limit, LogicalPlan,
    LogicalPlanBuilder, Operator, SkipType, Sort, binary_expr, ident, lit, when,
};

use super::outer::{Keys, lateral, outer_columns, own_outer_columns, subquery_of, with_keys};

type Builder = LogicalPlanBuilder;

const RANK: &str = "__rank";
const IS_THERE: &str = "__is_there";

pub(super) struct Keyed<'a> {
    pub(super) keys: &'a Keys,
    pub(super) domain: LogicalPlan,
    pub(super) needs_domain: Cell<bool>,
    /// Whether an empty list is unnested to a row of NULLs.
    pub(super) keeps_empty_lists: bool,
}

pub(super) fn all_columns(plan: &Builder) -> Vec<Expr> {
    plan.schema()
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect()
}

impl Keyed<'_> {
    /// The columns of `plan`, and the keys.
    pub(super) fn rows(&self, plan: &LogicalPlan) -> Result<Builder> {
        if !self.is_in(plan)? {
            self.needs_domain.set(true);
            return match plan {
                LogicalPlan::EmptyRelation(none)
                    if none.produce_one_row && none.schema.fields().is_empty() =>
                {
                    Ok(self.domain.clone().into())
                }
                _ => Builder::from(plan.clone()).cross_join(self.domain.clone()),
            };
        }
        let input = match plan {
            LogicalPlan::Join(join) => return self.join(plan, join),
            LogicalPlan::Limit(limit) => return self.limit(limit),
            LogicalPlan::Subquery(lateral) => return self.rows(&lateral.subquery),
            LogicalPlan::Union(union) => {
                let mut inputs = union
                    .inputs
                    .iter()
                    .map(|input| self.rows(input)?.project(self.after(input))?.build());
                let first = Builder::from(inputs.next().transpose()?.unwrap_or_default());
                let all = inputs.try_fold(first, |all, input| all.union(input?))?;
                let names = plan
                    .schema()
                    .iter()
                    .map(Column::from)
                    .chain(self.keys.iter().map(|(_, key)| Column::from_name(key)));
                let columns = all_columns(&all)
                    .into_iter()
                    .zip(names)
                    .map(|(column, name)| column.alias_qualified(name.relation, name.name));
                return all.project(Vec::from_iter(columns));
            }
            LogicalPlan::Filter(filter)
                if let Some(rows) = self.by_equality(&filter.input, &filter.predicate)? =>
            {
                rows
            }
            _ => match plan.inputs()[..] {
                [input] => self.rows(input)?,
                _ => return unsupported(),
            },
        };
        match with_keys(plan.clone(), self.keys, input.schema())? {
            LogicalPlan::Filter(filter) => input.filter(filter.predicate),
            LogicalPlan::Projection(columns) => {
                input.project(columns.expr.into_iter().chain(self.key_columns()))
            }
            LogicalPlan::SubqueryAlias(table) => input.alias(table.alias),
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => input.sort(sort.expr),
            LogicalPlan::Distinct(Distinct::All(_)) => input.distinct(),
            LogicalPlan::Distinct(Distinct::On(on)) => {
                let order = on.sort_expr.map(|order| {
                    self.key_columns()
                        .map(|key| key.sort(true, false))
                        .chain(order)
                        .collect()
                });
                let selected = on
                    .select_expr
                    .into_iter()
                    .chain(self.key_columns())
                    .collect();
                input.distinct_on(
                    self.key_columns().chain(on.on_expr).collect(),
                    selected,
                    order,
                )
            }
            LogicalPlan::Unnest(mut unnest) => {
                if self.keeps_empty_lists {
                    unnest.options.null_handling = NullHandling::PreserveAndExpandEmpty;
                }
                input.unnest_columns_with_options(unnest.exec_columns, unnest.options)
            }
            LogicalPlan::Window(window) => {
                let per_key = |call: Expr| {
                    let name = NamePreserver::new_for_projection().save(&call);
                    let call = call.transform_up(|mut part| {
                        if let Expr::WindowFunction(call) = &mut part {
                            call.params.partition_by.splice(0..0, self.key_columns());
                        }
                        Ok(Transformed::yes(part))
                    });
                    Ok(name.restore(call.data()?))
                };
                input.window(
                    window
                        .window_expr
                        .into_iter()
                        .map(per_key)
                        .collect::<Result<Vec<_>>>()?,
                )
            }
            LogicalPlan::Aggregate(totals) => self.aggregate(input, totals),
            _ => unsupported(),
        }
    }

    fn is_in(&self, plan: &LogicalPlan) -> Result<bool> {
        let columns = outer_columns(plan)?;
        Ok(self.keys.iter().any(|(column, _)| columns.contains(column)))
    }

    fn key_columns(&self) -> impl Iterator<Item = Expr> {
        self.keys.iter().map(|(_, key)| ident(key))
    }

    /// The columns of `plan`, and after them the keys.
    fn after(&self, plan: &LogicalPlan) -> Vec<Expr> {
        plan.schema()
            .columns()
            .into_iter()
            .map(Expr::Column)
            .chain(self.key_columns())
            .collect()
    }

    /// The `input` with its own values as the keys, if the `test` equates each key with one.
    fn by_equality(&self, input: &LogicalPlan, test: &Expr) -> Result<Option<Builder>> {
        let own_value = |(column, name): &(Column, String)| {
            let sides = split_conjunction(test)
                .into_iter()
                .flat_map(|part| match part {
                    Expr::BinaryExpr(both) if both.op == Operator::Eq => {
                        vec![(&*both.left, &*both.right), (&*both.right, &*both.left)]
                    }
                    _ => vec![],
                });
            let mut values = sides.filter_map(|(key, value)| {
                let Expr::OuterReferenceColumn(field, outer) = key else {
                    return None;
                };
                let (wanted, own) = (field.data_type(), value.get_type(input.schema()).ok()?);
                // Equal values must be the very same, which minus zero and zero are not.
                let is_exact = wanted.is_integer()
                    || wanted.is_string()
                    || wanted.is_decimal()
                    || matches!(wanted, datafusion::arrow::datatypes::DataType::Date32);
                let is_plain = !value.contains_outer()
                    && !value.is_volatile()
                    && !value.exists(|part| Ok(subquery_of(part).is_some())).ok()?;
                let converted = match () {
                    () if own == *wanted => value.clone(),
                    () if own.is_string() && wanted.is_string()
                        || own.is_integer() && wanted.is_integer() =>
                    {
                        datafusion::logical_expr::try_cast(value.clone(), wanted.clone())
                    }
                    () => return None,
                };
                (outer == column && is_exact && is_plain).then_some(converted)
            });
            Some(values.next()?.alias(name))
        };
        let Some(keys) = self.keys.iter().map(own_value).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        if self.is_in(input)? {
            return Ok(None);
        }
        let input = Builder::from(input.clone());
        let columns = [all_columns(&input), keys].concat();
        input.project(columns).map(Some)
    }

    fn aggregate(&self, input: Builder, totals: Aggregate) -> Result<Builder> {
        if totals
            .group_expr
            .iter()
            .any(|key| matches!(key, Expr::GroupingSet(_)))
        {
            return unsupported();
        }
        let groups = input.aggregate(
            totals.group_expr.iter().cloned().chain(self.key_columns()),
            totals.aggr_expr.clone(),
        )?;
        if !totals.group_expr.is_empty() {
            return Ok(groups);
        }
        // A key without rows still has its row of totals, such as a count of zero.
        self.needs_domain.set(true);
        let found = |key: &str| format!("{key}_found");
        let results = Vec::from_iter(totals.schema.columns().into_iter().map(Expr::Column));
        let keys = self
            .keys
            .iter()
            .map(|(_, key)| ident(key).alias(found(key)));
        let groups = groups.project(
            results
                .iter()
                .cloned()
                .chain(keys)
                .chain([lit(true).alias(IS_THERE)]),
        )?;
        let same = self.keys.iter().map(|(_, key)| {
            binary_expr(ident(key), Operator::IsNotDistinctFrom, ident(found(key)))
        });
        let all =
            Builder::from(self.domain.clone()).join_on(groups.build()?, JoinType::Left, same)?;
        let mut columns = vec![];
        for ((call, result), (table, field)) in totals
            .aggr_expr
            .into_iter()
            .zip(results)
            .zip(totals.schema.iter())
        {
            let Expr::AggregateFunction(call) = call.unalias_nested().data else {
                return unsupported();
            };
            let of_no_rows = lit(call.func.default_value(field.data_type())?);
            columns.push(
                when(ident(IS_THERE), result)
                    .otherwise(of_no_rows)?
                    .alias_qualified(table.cloned(), field.name()),
            );
        }
        all.project(columns.into_iter().chain(self.key_columns()))
    }

    fn limit(&self, limit: &Limit) -> Result<Builder> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return unsupported();
        };
        let first = (skip > 0).then(|| ident(RANK).gt(lit(skip as u64)));
        let last = fetch.map(|fetch| ident(RANK).lt_eq(lit(skip.saturating_add(fetch) as u64)));
        let rows = self
            .ranked(&limit.input)?
            .filter(conjunction(first.into_iter().chain(last)).unwrap_or(lit(true)))?;
        rows.project(self.after(&limit.input))
    }

    /// The rows of `plan`, numbered for each key in the order that it gives them.
    fn ranked(&self, plan: &LogicalPlan) -> Result<Builder> {
        let (input, order) = match plan {
            LogicalPlan::Projection(columns) if is_sorted(&columns.input) => {
                let input = self.ranked(&columns.input)?;
                let columns = with_keys(plan.clone(), self.keys, input.schema())?.expressions();
                return input.project(
                    columns
                        .into_iter()
                        .chain(self.key_columns())
                        .chain([ident(RANK)]),
                );
            }
            LogicalPlan::SubqueryAlias(table) if is_sorted(&table.input) => {
                return self.ranked(&table.input)?.alias(table.alias.clone());
            }
            LogicalPlan::Sort(Sort {
                input, fetch: None, ..
            }) => {
                let input = self.rows(input)?;
                let LogicalPlan::Sort(sort) = with_keys(plan.clone(), self.keys, input.schema())?
                else {
                    return unsupported();
                };
                (input, sort.expr)
            }
            _ if is_sorted(plan) => return unsupported(),
            _ => (self.rows(plan)?, vec![]),
        };
        let mut rank = row_number().partition_by(self.key_columns().collect());
        if !order.is_empty() {
            rank = rank.order_by(order);
        }
        input.window([rank.build()?.alias(RANK)])
    }

    /// The keys come from one side, whose rows the join must not pad.
    fn join(&self, plan: &LogicalPlan, join: &Join) -> Result<Builder> {
        use JoinType::{Inner, Left, LeftAnti, LeftSemi, Right};
        let (left, right) = match (
            self.is_in(&join.left)?,
            self.is_in(&join.right)?,
            join.join_type,
        ) {
            (_, false, Inner | Left | LeftSemi | LeftAnti) => {
                (self.rows(&join.left)?, LogicalPlan::clone(&join.right))
            }
            (false, true, Inner | Right) if lateral(&join.right).is_none() => (
                LogicalPlan::clone(&join.left).into(),
                self.rows(&join.right)?.build()?,
            ),
            _ => return unsupported(),
        };
        let plan = match own_outer_columns(plan)?.is_empty() {
            true => plan.clone(),
            false => with_keys(
                plan.clone(),
                self.keys,
                &left.schema().join(right.schema())?,
            )?,
        };
        let LogicalPlan::Join(join) = plan else {
            return unsupported();
        };
        let same = if join.null_equality == datafusion::common::NullEquality::NullEqualsNull {
            Operator::IsNotDistinctFrom
        } else {
            Operator::Eq
        };
        let equalities = join.on.into_iter().map(|(a, b)| binary_expr(a, same, b));
        left.join_on(right, join.join_type, equalities.chain(join.filter))
    }
}

fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Sort(_) => true,
        LogicalPlan::Distinct(Distinct::On(on)) => on.sort_expr.is_some(),
        LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Limit(_) => plan.inputs().into_iter().any(is_sorted),
        _ => false,
    }
}

fn unsupported<T>() -> Result<T> {
    not_impl_err!("The correlated subquery has no form as a join")
}
