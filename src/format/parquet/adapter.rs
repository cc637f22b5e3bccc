//! Matches a file's columns to the table's, whatever their case and type.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};

use super::calendar::LegacyCalendar;
use super::conform::Conversion;
use super::defaults::Defaults;
use super::widening::{Types, check_not_shredded, check_readable, needs_own_cast};
use crate::format::schema::{check_none_is_new, children, find_field};

#[derive(Debug, Clone)]
pub(super) struct ByNameAdapterFactory {
    pub(super) table: TableSchema,
    pub(super) types: Types,
    pub(super) takes_every_column: bool,
    pub(super) defaults: Defaults,
}

impl ByNameAdapterFactory {
    /// The columns that a file with the `physical` schema does not store as the table has them.
    pub(super) fn differences(&self, physical: &Schema) -> Result<Differences> {
        let logical = self.table.file_schema();
        let calendar = LegacyCalendar::of(physical.metadata());
        let (mut columns, mut absent, mut matched) = (vec![], HashMap::new(), 0);
        for (position, wanted) in logical.fields().iter().enumerate() {
            let in_place = physical
                .fields()
                .get(position)
                .filter(|f| f.name() == wanted.name());
            let found = in_place.map(|stored| (position, stored));
            let found = found.or_else(|| find_field(physical, wanted.name(), logical));
            let Some((at, stored)) =
                found.filter(|_| !self.defaults.overriding.contains(wanted.name()))
            else {
                let default = self
                    .defaults
                    .values
                    .get(std::slice::from_ref(wanted.name()));
                absent.extend(default.map(|value| (wanted.name().clone(), value.clone())));
                continue;
            };
            matched += 1;
            let (table, file) = (wanted.data_type(), stored.data_type());
            let is_legacy = calendar.affects(file);
            if is_legacy || table != file || stored.name() != wanted.name() {
                let is_converted = is_legacy
                    || needs_own_cast(table, file, self.types)
                    || self.defaults.are_within(wanted.name());
                columns.push(Difference {
                    at,
                    wanted: Arc::clone(wanted),
                    stored: Arc::clone(stored),
                    conversion: is_converted.then(|| Conversion {
                        wanted: Arc::clone(wanted),
                        types: self.types,
                        calendar,
                        defaults: self.defaults.clone(),
                    }),
                });
            }
        }
        if self.types == Types::Inferred
            && self.takes_every_column
            && matched < physical.fields().len()
        {
            check_none_is_new(physical, &self.table)?;
        }
        Ok(Differences {
            columns,
            absent,
            types: self.types,
        })
    }
}

impl PhysicalExprAdapterFactory for ByNameAdapterFactory {
    fn create(
        &self,
        logical: SchemaRef,
        physical: SchemaRef,
    ) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let differences = self.differences(&physical)?;
        if differences.columns.is_empty() && differences.absent.is_empty() {
            return DefaultPhysicalExprAdapterFactory.create(logical, physical);
        }
        let mut fields = physical.fields().to_vec();
        for column in &differences.columns {
            fields[column.at] = match column.conversion {
                Some(_) => Arc::clone(&column.wanted),
                None => Arc::new(Field::clone(&column.stored).with_name(column.wanted.name())),
            };
        }
        let stock =
            DefaultPhysicalExprAdapterFactory.create(logical, Arc::new(Schema::new(fields)))?;
        Ok(Arc::new(ByNameAdapter { stock, differences }))
    }
}

#[derive(Debug)]
pub(super) struct Differences {
    columns: Vec<Difference>,
    /// The defaults of the columns that the file lacks.
    absent: HashMap<String, ScalarValue>,
    types: Types,
}

#[derive(Debug)]
struct Difference {
    /// The column's place in the file.
    at: usize,
    wanted: FieldRef,
    stored: FieldRef,
    /// `None` where DataFusion's own cast is right.
    conversion: Option<Conversion>,
}

impl Differences {
    /// Fails if the file cannot give what `expr`, which is over the table's columns, reads.
    /// Otherwise returns whether DataFusion's own adapter would give the same.
    pub(super) fn check(&self, expr: &PhysicalExprRef) -> Result<bool> {
        let Some((name, members)) = path_of(expr) else {
            let mut parts = expr.children().into_iter();
            return parts.try_fold(true, |all, part| Ok(self.check(part)? && all));
        };
        let Some(column) = self.columns.iter().find(|c| c.wanted.name() == name) else {
            return Ok(!self.absent.contains_key(name));
        };
        // `line['qty']` is not harmed by a new member beside `qty`.
        let (mut table, mut file) = (column.wanted.data_type(), column.stored.data_type());
        if self.types == Types::Recorded {
            check_not_shredded(name, table, file)?;
        }
        for member in members {
            let find = |parent| children(parent).iter().find(|m| m.name() == member);
            match (table, find(table), find(file)) {
                (DataType::Struct(_), Some(a), Some(b)) => {
                    (table, file) = (a.data_type(), b.data_type())
                }
                _ => break,
            }
        }
        check_readable(name, table, file, self.types)?;
        Ok(column.conversion.is_none() && column.stored.name() == name)
    }
}

/// `("line", ["qty"])` for `line['qty']`, and `("line", [])` for the bare column.
fn path_of(expr: &PhysicalExprRef) -> Option<(&str, Vec<&str>)> {
    if let Some(column) = expr.downcast_ref::<Column>() {
        return Some((column.name(), vec![]));
    }
    let call = ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(expr.as_ref())?;
    let (parent, names) = call.args().split_first()?;
    let (column, mut members) = path_of(parent)?;
    for name in names {
        members.push(name.downcast_ref::<Literal>()?.value().try_as_str()??);
    }
    Some((column, members))
}

#[derive(Debug)]
struct ByNameAdapter {
    /// Sees the file's columns under the table's spellings, and converted ones in the table's types.
    stock: Arc<dyn PhysicalExprAdapter>,
    differences: Differences,
}

impl PhysicalExprAdapter for ByNameAdapter {
    fn rewrite(&self, expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
        self.differences.check(&expr)?;
        let with_default = |expr: PhysicalExprRef| {
            let column = expr.downcast_ref::<Column>();
            Ok(
                match column.and_then(|c| self.differences.absent.get(c.name())) {
                    Some(default) => Transformed::yes(Arc::new(Literal::new(default.clone())) as _),
                    None => Transformed::no(expr),
                },
            )
        };
        let expr = expr.transform_up(with_default).data()?;
        let as_stored = |expr: PhysicalExprRef| {
            let at = expr.downcast_ref::<Column>().map(Column::index);
            let Some(differing) = self.differences.columns.iter().find(|c| Some(c.at) == at) else {
                return Ok(Transformed::no(expr));
            };
            let column = Arc::new(Column::new(differing.stored.name(), differing.at));
            Ok(Transformed::yes(match &differing.conversion {
                Some(conversion) => conversion.of(column, differing.stored.data_type()),
                None => column,
            }))
        };
        self.stock.rewrite(expr)?.transform_up(as_stored).data()
    }
}
