//! Joins a subquery's rows for all its keys to the outer query.

use std::cell::Cell;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Column, DataFusionError, JoinType, Result, exec_err, not_impl_err};
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction_owned};
use datafusion::logical_expr::{
    Distinct, Expr, Join, LogicalPlan, LogicalPlanBuilder, MaterializedCte, MaterializedCteId,
    MaterializedCtePlan, MaterializedCteScan, Operator, ScalarUDF, Subquery, WriteOp, binary_expr,
    check_subquery_expr, ident, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::decorrelate::PullUpCorrelatedExpr;

use super::keyed::{Keyed, all_columns};
use super::outer::{Columns, lateral, outer_columns, over, subquery_mut, subquery_of};
use crate::compat::rewrite_expressions;
use crate::sql::function::nullable;

type Builder = LogicalPlanBuilder;

/// A lookup's value, given how many rows it has found.
pub(in crate::sql::everyday) static ONLY_ROW: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| nullable("only_row", |own, _| own.clone(), only_row));

fn only_row(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let [values, counts] = take_function_args("only_row", arguments)?;
    match counts
        .as_primitive_opt::<Int64Type>()
        .and_then(|counts| counts.iter().flatten().find(|count| *count > 1))
    {
        Some(count) => exec_err!(
            "A subquery that stands for one value has found {count} rows. Aggregate them, or add ORDER BY and LIMIT 1"
        ),
        None => Ok(Arc::clone(values)),
    }
}

#[derive(Debug)]
pub(in crate::sql::everyday) struct JoinSubqueries;

impl AnalyzerRule for JoinSubqueries {
    /// An outer subquery comes first, so that an inner one then reads only the query right around it.
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let names = Names(Cell::new(0));
        plan.transform_down_with_subqueries(|mut node| {
            // DataFusion finds such a statement's condition by the shape of its plan.
            if matches!(&node, LogicalPlan::Dml(write) if !matches!(write.op, WriteOp::Insert(_) | WriteOp::Ctas)) {
                return Ok(Transformed::new(node, false, TreeNodeRecursion::Jump));
            }
            let mut has_changed = false;
            loop {
                match names.rewrite(&node) {
                    Ok(Some(new)) => (node, has_changed) = (new, true),
                    // DataFusion may yet find a way, and otherwise says that it has none.
                    Ok(None) | Err(DataFusionError::NotImplemented(_)) => return Ok(Transformed::new_transformed(node, has_changed)),
                    Err(error) => return Err(error),
                }
            }
        })
        .data()
    }

    fn name(&self) -> &str {
        "join_subqueries"
    }
}

/// Gives each new column a name of its own.
struct Names(Cell<usize>);

/// A subquery's rows for all its keys.
struct Unnested {
    rows: Builder,
    keys: Vec<(Column, String)>,
    /// A key can be NULL only if it comes from the domain.
    same: Operator,
    /// What stands for the outer query, and the id under which that is to be materialized.
    outer: LogicalPlan,
    materialized: Option<(MaterializedCteId, LogicalPlan)>,
}

impl Names {
    fn next(&self) -> String {
        format!("__outer_{}", self.0.replace(self.0.get() + 1))
    }

    /// The `node` with one subquery fewer, if it has any that needs it.
    fn rewrite(&self, node: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        use LogicalPlan::{Aggregate, Filter, Projection, Sort, Window};
        if let LogicalPlan::Join(join) = node
            && let Some(query) =
                lateral(&join.right).filter(|query| !query.outer_ref_columns.is_empty())
            && !can_pull_up(query, false)?
        {
            return self.lateral(join, query).map(Some);
        }
        let Some(expr) = first_to_join(node)? else {
            return Ok(None);
        };
        match node {
            LogicalPlan::Join(join)
                if join.join_type == JoinType::Inner
                    && join.on.is_empty()
                    && join.filter.is_some() =>
            {
                let rows = Builder::from(LogicalPlan::Join(Join {
                    filter: None,
                    ..join.clone()
                }));
                rows.filter(join.filter.clone().unwrap_or_default())?
                    .build()
                    .map(Some)
            }
            // The plain conditions go first, so that the domain is small and no cross join is left below.
            Filter(filter) if let Some((plain, rest)) = split(&filter.predicate) => {
                Builder::from(Arc::clone(&filter.input))
                    .filter(plain)?
                    .filter(rest)?
                    .build()
                    .map(Some)
            }
            Filter(_) | Projection(_) | Aggregate(_) | Sort(_) | Window(_) => {
                self.in_expression(node, &expr).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn unnested(&self, query: &LogicalPlan, outer: &LogicalPlan) -> Result<Unnested> {
        let columns = outer_columns(query)?;
        if !columns
            .iter()
            .all(|column| outer.schema().has_column(column))
        {
            return not_impl_err!("The subquery reads a query further out");
        }
        // The domain and the join must see the same rows.
        let materialized =
            (!is_repeatable(outer)?).then(|| (MaterializedCteId::next(), outer.clone()));
        let source = match &materialized {
            Some((id, _)) => LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(
                MaterializedCteScan::new(*id, "outer", Arc::clone(outer.schema())),
            )),
            None => outer.clone(),
        };
        let keys = Vec::from_iter(columns.iter().map(|column| (column.clone(), self.next())));
        let values = keys
            .iter()
            .map(|(column, key)| Expr::Column(column.clone()).alias(key));
        let domain = Builder::from(narrowest(&source, &columns).clone())
            .project(values)?
            .distinct()?
            .build()?;
        let keyed = Keyed {
            keys: &keys,
            domain,
            needs_domain: Cell::new(false),
            keeps_empty_lists: false,
        };
        let (rows, needs_domain) = (keyed.rows(query)?, keyed.needs_domain.get());
        Ok(match needs_domain {
            true => Unnested {
                rows,
                keys,
                same: Operator::IsNotDistinctFrom,
                outer: source,
                materialized,
            },
            false => Unnested {
                rows,
                keys,
                same: Operator::Eq,
                outer: outer.clone(),
                materialized: None,
            },
        })
    }

    fn in_expression(&self, node: &LogicalPlan, expr: &Expr) -> Result<LogicalPlan> {
        let (Some(query), [input]) = (subquery_of(expr), &node.inputs()[..]) else {
            return not_impl_err!("The subquery stands in no plain query");
        };
        let Unnested {
            rows,
            keys,
            same,
            mut outer,
            materialized,
        } = self.unnested(&query.subquery, input)?;
        let results = Vec::from_iter(
            query
                .subquery
                .schema()
                .columns()
                .into_iter()
                .map(Expr::Column),
        );
        let mut new = expr.clone();
        if let (Expr::ScalarSubquery(_), [result]) = (expr, &results[..]) {
            let (value, found, key_columns) = (
                self.next(),
                self.next(),
                keys.iter().map(|(_, key)| ident(key)),
            );
            let rows = match query.subquery.max_rows() {
                Some(0 | 1) => {
                    new = ident(&value);
                    rows.project(key_columns.chain([result.clone().alias(&value)]))?
                }
                _ => {
                    new = ONLY_ROW.call(vec![ident(&value), ident(&found)]);
                    let totals = [
                        first_value(result.clone(), vec![]).alias(&value),
                        count(lit(1)).alias(&found),
                    ];
                    rows.aggregate(key_columns, totals)?
                }
            };
            let tests = keys
                .iter()
                .map(|(column, key)| binary_expr(Expr::Column(column.clone()), same, ident(key)));
            outer = Builder::from(outer)
                .join_on(rows.build()?, JoinType::Left, tests)?
                .build()?;
        } else if let (Some(query), false) = (
            subquery_mut(&mut new),
            matches!(expr, Expr::ScalarSubquery(_)),
        ) {
            // DataFusion makes a semi or anti join of what is left.
            let mut tests = vec![];
            for (column, key) in &keys {
                let field = Arc::clone(input.schema().qualified_field_from_column(column)?.1);
                tests.push(binary_expr(
                    ident(key),
                    same,
                    Expr::OuterReferenceColumn(field, column.clone()),
                ));
            }
            let plan = rows
                .filter(conjunction(tests).unwrap_or(lit(true)))?
                .project(results)?
                .build()?;
            (query.outer_ref_columns, query.subquery) = (plan.all_out_ref_exprs(), Arc::new(plan));
            if !can_pull_up(query, matches!(expr, Expr::Exists(_)))? {
                return not_impl_err!("The subquery is still no join");
            }
        } else {
            return not_impl_err!("The subquery has several columns");
        }
        let replace = |part: Expr| {
            Ok(if part == *expr {
                Transformed::yes(new.clone())
            } else {
                Transformed::no(part)
            })
        };
        let exprs = rewrite_expressions(over(node.clone(), outer.schema())?, &replace)?
            .data
            .expressions();
        let mut plan = node.with_new_exprs(exprs, vec![outer])?;
        if plan.schema().fields().len() != node.schema().fields().len() {
            plan = Builder::from(plan)
                .project(node.schema().columns().into_iter().map(Expr::Column))?
                .build()?;
        }
        with_outer(plan, materialized)
    }

    fn lateral(&self, join: &Join, query: &Subquery) -> Result<LogicalPlan> {
        let (
            Join {
                left,
                right,
                on,
                filter,
                join_type: kind @ (JoinType::Inner | JoinType::Left),
                ..
            },
            plan,
        ) = (join, &query.subquery)
        else {
            return not_impl_err!("The lateral join is neither inner nor left");
        };
        let results = plan
            .schema()
            .columns()
            .into_iter()
            .zip(right.schema().columns());
        let results =
            Vec::from_iter(results.map(|(result, name)| {
                Expr::Column(result).alias_qualified(name.relation, name.name)
            }));
        let tests = on
            .iter()
            .map(|(a, b)| a.clone().eq(b.clone()))
            .chain(filter.clone());
        let tests = Vec::from_iter(tests.filter(|test| *test != lit(true)));
        let is_inner = *kind == JoinType::Inner;
        if reads_no_table(plan, is_inner)
            && (is_inner || tests.is_empty())
            && outer_columns(plan)?
                .iter()
                .all(|column| left.schema().has_column(column))
        {
            // Each row of the left side is its own key, and is carried through.
            let keys = Vec::from_iter(
                left.schema()
                    .columns()
                    .into_iter()
                    .map(|column| (column, self.next())),
            );
            let rows = keys
                .iter()
                .map(|(column, key)| Expr::Column(column.clone()).alias(key));
            let domain = Builder::from(Arc::clone(left)).project(rows)?.build()?;
            let keyed = Keyed {
                keys: &keys,
                domain,
                needs_domain: Cell::new(true),
                keeps_empty_lists: !is_inner,
            };
            let carried = keys.iter().map(|(column, key)| {
                ident(key).alias_qualified(column.relation.clone(), &column.name)
            });
            let rows = keyed.rows(plan)?.project(carried.chain(results))?;
            return tests.into_iter().try_fold(rows, Builder::filter)?.build();
        }
        let Unnested {
            rows,
            keys,
            same,
            outer,
            materialized,
        } = self.unnested(plan, left)?;
        let rows = rows.project(
            results
                .into_iter()
                .chain(keys.iter().map(|(_, key)| ident(key).alias(key))),
        )?;
        let equalities = keys
            .iter()
            .map(|(column, key)| binary_expr(Expr::Column(column.clone()), same, ident(key)));
        let joined = Builder::from(outer).join_on(rows.build()?, *kind, equalities.chain(tests))?;
        let mut columns = all_columns(&joined);
        columns.truncate(join.schema.fields().len());
        with_outer(joined.project(columns)?.build()?, materialized)
    }
}

fn with_outer(
    plan: LogicalPlan,
    materialized: Option<(MaterializedCteId, LogicalPlan)>,
) -> Result<LogicalPlan> {
    let Some((id, outer)) = materialized else {
        return Ok(plan);
    };
    let cte = MaterializedCte::try_new(id, "outer", Arc::new(outer), Arc::new(plan))?;
    Ok(LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(cte)))
}

/// The first subquery among the expressions of `node` that DataFusion cannot run.
fn first_to_join(node: &LogicalPlan) -> Result<Option<Expr>> {
    let mut found = None;
    node.apply_expressions(|expr| {
        expr.apply(|part| {
            let Some(query) = subquery_of(part) else {
                return Ok(TreeNodeRecursion::Continue);
            };
            let (columns, here) = (
                outer_columns(&query.subquery)?,
                merge_schema(&node.inputs()),
            );
            if columns.is_empty() || !columns.iter().all(|column| here.has_column(column)) {
                return Ok(TreeNodeRecursion::Continue);
            }
            let is_in_place = match part {
                Expr::ScalarSubquery(_) => {
                    matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Projection(_))
                        && check_subquery_expr(node, &query.subquery, part).is_ok()
                        // That check takes `row_number() = 1` for one row only until the number is cast.
                        && !query.subquery.exists(|node| Ok(matches!(node, LogicalPlan::Window(_))))?
                }
                Expr::Exists(_) => true,
                // DataFusion's join would lose the row of totals that a key without rows has.
                _ => !query.subquery.exists(|node| {
                    Ok(matches!(node, LogicalPlan::Aggregate(totals) if totals.group_expr.is_empty()) && !outer_columns(node)?.is_empty())
                })?,
            };
            if is_in_place && can_pull_up(query, matches!(part, Expr::Exists(_)))? {
                return Ok(TreeNodeRecursion::Continue);
            }
            found = Some(part.clone());
            Ok(TreeNodeRecursion::Stop)
        })
    })?;
    Ok(found)
}

/// Whether DataFusion can move the conditions of `query` into a join.
fn can_pull_up(query: &Subquery, is_exists: bool) -> Result<bool> {
    let keys = outer_columns(&query.subquery)?;
    let is_read_further_in = query.subquery.exists(|node| {
        if let LogicalPlan::Subquery(lateral) = node {
            return Ok(!outer_columns(&lateral.subquery)?.is_disjoint(&keys));
        }
        let (mut is_read, here) = (false, merge_schema(&node.inputs()));
        node.apply_subqueries(|inner| {
            is_read |= outer_columns(inner)?
                .iter()
                .any(|column| !here.has_column(column));
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(is_read)
    })?;
    let mut trial = PullUpCorrelatedExpr::new().with_exists_sub_query(is_exists);
    Ok(!is_read_further_in
        && LogicalPlan::clone(&query.subquery)
            .rewrite(&mut trial)
            .is_ok()
        && trial.can_pull_up)
}

/// The conditions of `test` that have no subquery and read no outer query, and the others.
fn split(test: &Expr) -> Option<(Expr, Expr)> {
    let is_plain = |part: &Expr| {
        !part.contains_outer()
            && part
                .exists(|part| Ok(subquery_of(part).is_some()))
                .is_ok_and(|has_any| !has_any)
    };
    let (plain, rest): (Vec<_>, Vec<_>) = split_conjunction_owned(test.clone())
        .into_iter()
        .partition(is_plain);
    conjunction(plain).zip(conjunction(rest))
}

/// Whether two runs of `plan` surely give the same rows. A sum of floats may not.
fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    use LogicalPlan::{Aggregate, Extension, Limit, Window};
    let mut is_repeatable = true;
    plan.apply_with_subqueries(|node| {
        let may_vary = matches!(
            node,
            Aggregate(_)
                | Extension(_)
                | Limit(_)
                | Window(_)
                | LogicalPlan::Distinct(Distinct::On(_))
        );
        is_repeatable &= !may_vary && !node.expressions().iter().any(Expr::is_volatile);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_repeatable)
}

/// The least part of a cross join that has all the `columns`.
fn narrowest<'a>(plan: &'a LogicalPlan, columns: &Columns) -> &'a LogicalPlan {
    let has_all = |side: &&LogicalPlan| {
        lateral(side).is_none()
            && columns
                .iter()
                .all(|column| side.schema().has_column(column))
    };
    match plan {
        LogicalPlan::Join(join)
            if join.join_type == JoinType::Inner && join.on.is_empty() && join.filter.is_none() =>
        {
            plan.inputs()
                .into_iter()
                .find(has_all)
                .map_or(plan, |side| narrowest(side, columns))
        }
        _ => plan,
    }
}

/// Whether `plan` only computes values and unnests lists. Unless it `may_drop` its row, all of its columns must be
/// NULL for an empty list.
fn reads_no_table(plan: &LogicalPlan, may_drop: bool) -> bool {
    use LogicalPlan::{EmptyRelation, Filter, Projection, SubqueryAlias, Unnest};
    let is_plain = |expr: &Expr| matches!(expr.clone().unalias_nested().data, Expr::Column(_));
    let is_allowed = match plan {
        EmptyRelation(none) => return none.produce_one_row,
        SubqueryAlias(_) => true,
        Filter(_) => may_drop,
        Projection(columns) => {
            may_drop
                || matches!(*columns.input, EmptyRelation(_))
                || columns.expr.iter().all(is_plain)
        }
        Unnest(unnest) => {
            may_drop || unnest.exec_columns.len() == unnest.input.schema().fields().len()
        }
        _ => false,
    };
    is_allowed
        && plan
            .inputs()
            .into_iter()
            .all(|input| reads_no_table(input, may_drop))
}
