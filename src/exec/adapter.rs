//! Matches a file's columns to the table's, whatever their case and width.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};

use crate::layout::same_name;

/// The field of `schema` for the column `name` of `owner`: the one of that name, or else one
/// that differs in case and that no other column of `owner` claims.
pub(crate) fn find_field<'a>(
    schema: &'a Schema,
    name: &str,
    owner: &Schema,
) -> Option<(usize, &'a FieldRef)> {
    schema.fields().find(name).or_else(|| {
        let is_free = |field: &FieldRef| owner.fields().find(field.name()).is_none();
        let mut fields = schema.fields().iter().enumerate();
        fields.find(|(_, field)| same_name(field.name(), name) && is_free(field))
    })
}

/// A type that holds the values of both `a` and `b`, if they are of one kind.
pub(crate) fn widen(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::{Dictionary, Null, Timestamp};
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (Null, other) | (other, Null) => Some(other.clone()),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => widen(values, other),
        (Timestamp(a, zone_a), Timestamp(b, zone_b)) => Some(Timestamp(
            *a.max(b),
            zone_a.clone().or_else(|| zone_b.clone()),
        )),
        // SQL would compare an integer with a Float32 as a Float32, and lose digits.
        _ if a.is_numeric() && b.is_numeric() && a.is_floating() != b.is_floating() => {
            Some(DataType::Float64)
        }
        _ if a.is_nested() && b.is_nested() => {
            let mut merged = Field::new("", a.clone(), true);
            match merged.try_merge(&Field::new("", b.clone(), true)) {
                Ok(()) => Some(merged.data_type().clone()),
                Err(_) => comparison_coercion(a, b),
            }
        }
        _ => {
            let kinds = [
                DataType::is_numeric,
                DataType::is_string,
                DataType::is_binary,
                DataType::is_temporal,
            ];
            kinds
                .iter()
                .find(|is| is(a) && is(b))
                .and_then(|_| comparison_coercion(a, b))
        }
    }
}

/// Fails if reading `stored` as `wanted` could alter values without an error.
///
/// A declared type is the user's choice of cast. An inferred one must keep every value.
pub(super) fn check_readable(wanted: &Field, stored: &Field, is_inferred: bool) -> Result<()> {
    let (name, table, file) = (wanted.name(), wanted.data_type(), stored.data_type());
    if let Some(member) = respelled_member(table, file) {
        return exec_err!(
            "Column '{name}' spells a member as \"{member}\" here, and members must match in case. \
             Declare a member of each spelling, or set the table option 'dpp.merge_schemas'"
        );
    }
    if is_inferred && !is_kept_whole(table, file) {
        return exec_err!(
            "Column '{name}' is {file} here, but {table} in the sampled files. Declare the schema, \
             or set the table option 'dpp.merge_schemas'"
        );
    }
    Ok(())
}

/// A member of `file` that `table` has only in another case, and would read as NULL.
fn respelled_member<'a>(table: &DataType, file: &'a DataType) -> Option<&'a str> {
    let (DataType::Struct(wanted), DataType::Struct(stored)) = (table, file) else {
        return respelled_member(element(table)?, element(file)?);
    };
    wanted
        .iter()
        .find_map(|member| match stored.find(member.name()) {
            Some((_, stored)) => respelled_member(member.data_type(), stored.data_type()),
            None => (stored.iter().map(|stored| stored.name().as_str()))
                .find(|name| same_name(name, member.name()) && wanted.find(name).is_none()),
        })
}

fn element(data_type: &DataType) -> Option<&DataType> {
    use DataType::{FixedSizeList, LargeList, List, Map};
    match data_type {
        List(e) | LargeList(e) | FixedSizeList(e, _) | Map(e, _) => Some(e.data_type()),
        _ => None,
    }
}

fn is_kept_whole(table: &DataType, file: &DataType) -> bool {
    use DataType::{Dictionary, Struct, Timestamp};
    match (table, file) {
        (Dictionary(_, values), _) => is_kept_whole(values, file),
        // Such casts check each value.
        _ if table.is_integer() && file.is_integer() => true,
        _ if table.is_string() || table.is_binary() => true,
        (Timestamp(a, _), Timestamp(b, _)) => a >= b,
        (Struct(wanted), Struct(stored)) => wanted.iter().all(|member| {
            let stored = stored.find(member.name());
            stored.is_none_or(|(_, stored)| is_kept_whole(member.data_type(), stored.data_type()))
        }),
        _ => match element(table).zip(element(file)) {
            Some((table, file)) => is_kept_whole(table, file),
            None => widen(table, file).as_ref() == Some(table),
        },
    }
}

#[derive(Debug)]
pub(crate) struct ByNameAdapterFactory {
    pub(crate) schema_inferred: bool,
}

impl PhysicalExprAdapterFactory for ByNameAdapterFactory {
    fn create(
        &self,
        logical: SchemaRef,
        physical: SchemaRef,
    ) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let mut fields = physical.fields().to_vec();
        let mut differing = vec![];
        for (position, field) in logical.fields().iter().enumerate() {
            let in_place = physical
                .fields()
                .get(position)
                .filter(|f| f.name() == field.name());
            let found = in_place.map(|stored| (position, stored));
            let Some((at, stored)) =
                found.or_else(|| find_field(&physical, field.name(), &logical))
            else {
                continue;
            };
            if stored.name() != field.name() {
                fields[at] = Arc::new(stored.as_ref().clone().with_name(field.name()));
            }
            if stored.data_type() != field.data_type() {
                differing.push((Arc::clone(field), Arc::clone(stored)));
            }
        }
        let is_renamed = fields
            .iter()
            .zip(physical.fields())
            .any(|(a, b)| !Arc::ptr_eq(a, b));
        if !is_renamed && differing.is_empty() {
            return DefaultPhysicalExprAdapterFactory.create(logical, physical);
        }
        Ok(Arc::new(ByNameAdapter {
            stock: DefaultPhysicalExprAdapterFactory
                .create(logical, Arc::new(Schema::new(fields)))?,
            physical,
            differing,
            schema_inferred: self.schema_inferred,
        }))
    }
}

#[derive(Debug)]
struct ByNameAdapter {
    /// Sees the file's columns under the table's spellings.
    stock: Arc<dyn PhysicalExprAdapter>,
    physical: SchemaRef,
    /// Columns that the file stores in another type.
    differing: Vec<(FieldRef, FieldRef)>,
    schema_inferred: bool,
}

impl PhysicalExprAdapter for ByNameAdapter {
    fn rewrite(&self, expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
        let read = collect_columns(&expr);
        for (wanted, stored) in &self.differing {
            if read.iter().any(|column| column.name() == wanted.name()) {
                check_readable(wanted, stored, self.schema_inferred)?;
            }
        }
        let respell = |expr: PhysicalExprRef| {
            let at = expr.downcast_ref::<Column>().map(Column::index);
            Ok(
                match at.zip(at.and_then(|at| self.physical.fields().get(at))) {
                    Some((at, stored)) => {
                        Transformed::yes(Arc::new(Column::new(stored.name(), at)) as _)
                    }
                    None => Transformed::no(expr),
                },
            )
        };
        self.stock.rewrite(expr)?.transform_up(respell).data()
    }
}
