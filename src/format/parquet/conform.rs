//! Turns a file's column into the table's, where DataFusion's cast would not do.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray, make_array, new_null_array};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{cast, cast_with_options, is_null, nullif};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::calendar::LegacyCalendar;
use super::defaults::Defaults;
use super::intervals::{intervals, is_interval_as_bytes};
use super::widening::Types;
use crate::format::schema::{children, is_list, map_children};
use crate::format::unsampled::unsampled;

/// How one column of one file becomes the table's column `wanted`.
#[derive(Debug, Clone)]
pub(super) struct Conversion {
    pub(super) wanted: FieldRef,
    pub(super) types: Types,
    pub(super) calendar: LegacyCalendar,
    pub(super) defaults: Defaults,
}

impl Conversion {
    /// An expression that converts `column`, which is of type `stored`. No statistics see through it.
    pub(super) fn of(&self, column: PhysicalExprRef, stored: &DataType) -> PhysicalExprRef {
        const NAME: &str = "conform";
        let (this, gives) = (self.clone(), self.wanted.data_type().clone());
        let convert = move |arguments: &[ColumnarValue]| {
            let values = arguments[0].to_array(1)?;
            let path = [this.wanted.name().clone()];
            Ok(this
                .convert(&values, this.wanted.data_type(), &path)?
                .into())
        };
        let takes = vec![stored.clone()];
        let function = create_udf(NAME, takes, gives, Volatility::Immutable, Arc::new(convert));
        let (function, field) = (Arc::new(function), Arc::clone(&self.wanted));
        Arc::new(ScalarFunctionExpr::new(
            NAME,
            function,
            vec![column],
            field,
            Arc::default(),
        ))
    }

    fn convert(&self, values: &ArrayRef, to: &DataType, path: &[String]) -> Result<ArrayRef> {
        match (values.data_type(), to) {
            (DataType::Struct(_), DataType::Struct(members)) => {
                let stored = values.as_struct();
                let by_name = members.iter().map(|m| stored.column_by_name(m.name()));
                self.members(stored, members, by_name, path)
            }
            (DataType::Map(..), DataType::Map(entry, _)) => {
                let (stored, parts) = (values.as_map().entries(), children(entry.data_type()));
                let entries = self.members(
                    stored,
                    &parts.into(),
                    stored.columns().iter().map(Some),
                    path,
                )?;
                with_items(values, to.clone(), &entries)
            }
            (stored, _) if is_list(stored) && is_list(to) => {
                let (item, items) = (&children(to)[0], values.to_data().child_data()[0].clone());
                let items = self.convert(&make_array(items), item.data_type(), path)?;
                let same_kind = map_children(stored, &mut |_| item.as_ref().clone());
                let lists = with_items(values, same_kind, &items)?;
                Ok(cast_with_options(&lists, to, &DEFAULT_CAST_OPTIONS)?)
            }
            _ => self.leaf(values, to),
        }
    }

    /// A struct of `members`, each from its `source` in `stored`, or else its default or NULL.
    fn members<'a>(
        &self,
        stored: &StructArray,
        members: &Fields,
        sources: impl Iterator<Item = Option<&'a ArrayRef>>,
        path: &[String],
    ) -> Result<ArrayRef> {
        let columns = members.iter().zip(sources).map(|(member, source)| {
            let path = [path, std::slice::from_ref(member.name())].concat();
            match (source, self.defaults.values.get(&path)) {
                (Some(values), _) => self.convert(values, member.data_type(), &path),
                (None, Some(default)) => Ok(nullif(
                    &default.to_array_of_size(stored.len())?,
                    &is_null(stored)?,
                )?),
                (None, None) => Ok(new_null_array(member.data_type(), stored.len())),
            }
        });
        let (columns, nulls) = (columns.collect::<Result<_>>()?, stored.nulls().cloned());
        Ok(Arc::new(StructArray::try_new(
            members.clone(),
            columns,
            nulls,
        )?))
    }

    fn leaf(&self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let name = self.wanted.name();
        if is_interval_as_bytes(to, values.data_type()) {
            return Ok(cast_with_options(
                &intervals(values),
                to,
                &DEFAULT_CAST_OPTIONS,
            )?);
        }
        let values = self.calendar.to_gregorian(values, name)?;
        if !self.types.check_values(to, values.data_type()) {
            return Ok(cast_with_options(&values, to, &DEFAULT_CAST_OPTIONS)?);
        }
        let (converted, stored) = (cast(&values, to)?, without_zone(&values)?);
        let altered = distinct(
            &stored,
            &cast(&without_zone(&converted)?, stored.data_type())?,
        )?;
        let Some(row) = altered.values().set_indices().next() else {
            return Ok(converted);
        };
        let finding = format!(
            "Column '{name}' has {}, which {to} cannot hold",
            array_value_to_string(&values, row)?
        );
        match self.types {
            Types::Inferred => Err(unsampled(format_args!("{finding}"))),
            _ => exec_err!("{finding}. Widen the table's type, or write the file again"),
        }
    }
}

/// A cast to another zone could shift the times.
fn without_zone(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        DataType::Timestamp(unit, Some(_)) => cast(values, &DataType::Timestamp(*unit, None))?,
        _ => Arc::clone(values),
    })
}

/// The `lists` or maps with other `items`, as `data_type`.
fn with_items(lists: &ArrayRef, data_type: DataType, items: &ArrayRef) -> Result<ArrayRef> {
    let builder = lists.to_data().into_builder().data_type(data_type);
    Ok(make_array(
        builder.child_data(vec![items.to_data()]).build()?,
    ))
}
