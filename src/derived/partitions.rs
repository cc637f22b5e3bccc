//! A table's definitions, and the filters of partition columns that they yield.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::CastExpr;

use super::definition::Definition;
use super::definition::{self};
use super::ranges;
use crate::keys::{
    Columns, Condition, Domain, Equality, KeyedFilter, Keys, column, equal_means_identical,
    is_lossless_cast, value_type,
};

/// The most combinations of several sources' values that are passed through an expression.
const MAX_COMBINATIONS: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct DerivedPartitions {
    table: SchemaRef,
    definitions: Vec<Definition>,
}

impl DerivedPartitions {
    pub(crate) fn none(table: &TableSchema) -> Self {
        Self {
            table: Arc::clone(table.table_schema()),
            definitions: vec![],
        }
    }

    pub(crate) fn parse(
        text: Option<&str>,
        table: &TableSchema,
        session: &dyn Session,
    ) -> Result<Self> {
        let definitions = definitions(text, table, session)?;
        for definition in &definitions {
            if let Some(own_type) = &definition.unlike_type {
                let column = table.table_schema().field(definition.column);
                return plan_err!(
                    "In 'dpp.derived_partitions', {} gives {own_type}, but the column is {}. Declare \
                     its type, or spell the value as the directories do, for example with to_char",
                    definition.sql,
                    column.data_type()
                );
            }
        }
        Ok(Self {
            table: Arc::clone(table.table_schema()),
            definitions,
        })
    }

    /// The types that columns must have to be compared with their definitions, where they have others.
    pub(crate) fn column_types(
        text: Option<&str>,
        table: &TableSchema,
        session: &dyn Session,
    ) -> Result<HashMap<String, DataType>> {
        let named = |definition: Definition| {
            let name = table.table_schema().field(definition.column).name();
            let data_type = definition.unlike_type?;
            // As wide as an inferred integer.
            Some((
                name.clone(),
                if data_type.is_integer() {
                    DataType::Int64
                } else {
                    data_type
                },
            ))
        };
        Ok(definitions(text, table, session)?
            .into_iter()
            .filter_map(named)
            .collect())
    }

    pub(crate) fn has_source(&self, column: usize) -> bool {
        self.definitions.iter().any(|d| d.sources.contains(&column))
    }

    pub(crate) fn describe(&self) -> Vec<String> {
        self.definitions.iter().map(|d| d.sql.clone()).collect()
    }

    /// `expr` with a partition column wherever it spells out that column's definition.
    pub(crate) fn in_partition_columns(&self, expr: &PhysicalExprRef) -> PhysicalExprRef {
        let replacement = |part: &PhysicalExprRef, definition: &Definition| {
            let key = column(&self.table, definition.column);
            let key_type = self.table.field(definition.column).data_type();
            if definition.expr.eq(part) {
                return equal_means_identical(key_type).then_some(key);
            }
            // The definition may have been cast to the column's type, and can then be cast back.
            let inner = definition.expr.downcast_ref::<CastExpr>()?.expr();
            let own_type = inner.data_type(&self.table).ok()?;
            (inner.eq(part) && is_lossless_cast(&own_type, key_type))
                .then(|| Arc::new(CastExpr::new(key, own_type, None)) as _)
        };
        let replaced = Arc::clone(expr).transform_down(|part| {
            Ok(
                match self.definitions.iter().find_map(|d| replacement(&part, d)) {
                    Some(key) => Transformed::complete(key),
                    None => Transformed::no(part),
                },
            )
        });
        replaced.data().unwrap_or_else(|_| Arc::clone(expr))
    }

    /// The filters of partition columns that follow from `filters` of their sources.
    pub(crate) fn follow(&self, filters: &[KeyedFilter]) -> Vec<KeyedFilter> {
        let mut groups: Vec<_> = self.definitions.iter().collect();
        groups.sort_by_key(|definition| &definition.sources);
        let mut derived = vec![];
        for group in groups.chunk_by(|a, b| a.sources == b.sources) {
            let domain = |source: &usize| KeyedFilter::domain(filters, &self.table, *source);
            let Some(domains) = group[0]
                .sources
                .iter()
                .map(domain)
                .collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            match (through_values(group, &domains, &self.table), &domains[..]) {
                (Some(filter), _) => derived.push(filter),
                (None, [domain]) => {
                    let tuples = ranges::rising_tuples(group, &self.table).into_iter();
                    derived.extend(tuples.filter_map(|t| ranges::filter(&t, domain, &self.table)));
                }
                (None, _) => {}
            }
        }
        derived
    }

    /// Fails if a row of the table breaks a definition.
    pub(crate) fn check(&self, rows: &RecordBatch) -> Result<()> {
        for definition in &self.definitions {
            let due = definition
                .expr
                .evaluate(rows)?
                .into_array(rows.num_rows())?;
            let given = cast(rows.column(definition.column), due.data_type())?;
            if let Some(row) = distinct(&due, &given)?.values().set_indices().next() {
                let options = FormatOptions::new().with_null("NULL");
                let text = |values: &ArrayRef| -> Result<_> {
                    Ok(ArrayFormatter::try_new(values, &options)?
                        .value(row)
                        .to_string())
                };
                return exec_err!(
                    "A row has {} in '{}', but 'dpp.derived_partitions' says {}, which gives {}",
                    text(&given)?,
                    self.table.field(definition.column).name(),
                    definition.sql,
                    text(&due)?
                );
            }
        }
        Ok(())
    }
}

fn definitions(
    text: Option<&str>,
    table: &TableSchema,
    session: &dyn Session,
) -> Result<Vec<Definition>> {
    let Some(text) = text else { return Ok(vec![]) };
    definition::parse(text, table, session)
        .map_err(|error| error.context(format!("'dpp.derived_partitions' '{text}' is invalid")))
}

/// A filter for the tuples that `group` gives, if each of its sources has only single values.
fn through_values(
    group: &[&Definition],
    domains: &[Domain],
    table: &Schema,
) -> Option<KeyedFilter> {
    let mut rows = Columns {
        arrays: vec![None; table.fields().len()],
        len: 1,
    };
    for (source, domain) in group[0].sources.iter().zip(domains) {
        let data_type = table.field(*source).data_type();
        let mut values = domain.values()?;
        if domain.has_null {
            values.push(ScalarValue::try_new_null(value_type(data_type)).ok()?);
        }
        let (before, len) = (rows.len as u64, rows.len.checked_mul(values.len())?);
        (len <= MAX_COMBINATIONS).then_some(())?;
        if len == 0 {
            return Some(keyed(group, Keys::None, table));
        }
        let values = cast(&ScalarValue::iter_to_array(values).ok()?, data_type).ok()?;
        let picks =
            |pick: &dyn Fn(u64) -> u64| UInt64Array::from_iter_values((0..len as u64).map(pick));
        let earlier = picks(&|row| row % before);
        rows = rows.map(len, |column| take(column, &earlier, None)).ok()?;
        rows.arrays[*source] = Some(take(&values, &picks(&|row| row / before), None).ok()?);
    }
    let exprs: Vec<_> = group.iter().map(|d| Some(Arc::clone(&d.expr))).collect();
    let tuples = Columns::evaluate(&exprs, &rows.into_batch().ok()?).ok()?;
    Some(keyed(group, Keys::Tuples(tuples), table))
}

fn keyed(group: &[&Definition], keys: Keys, table: &Schema) -> KeyedFilter {
    let equalities = (0..group.len()).map(|position| Equality {
        position,
        null_equals_null: true,
    });
    KeyedFilter {
        condition: Condition {
            equalities: equalities.collect(),
            filter: None,
            operand_count: group.len(),
        },
        operands: group
            .iter()
            .map(|d| Some(column(table, d.column)))
            .collect(),
        keys: Arc::new(keys),
    }
}
