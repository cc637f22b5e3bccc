//! Whether a column that one file stores in another type can be read as the table's.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, make_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use crate::format::schema::{element, respelled_member, widen};

/// Fails if reading `stored` as `wanted` could alter values without an error.
///
/// A declared type is the user's choice of cast. An inferred one must keep every value.
pub(super) fn check_readable(wanted: &Field, stored: &Field, is_inferred: bool) -> Result<()> {
    let (name, table, file) = (wanted.name(), wanted.data_type(), stored.data_type());
    if let Some((_, member)) = respelled_member(table, file) {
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

/// Whether some values of type `file` have more digits than a `DOUBLE` in `table` can hold.
pub(super) fn may_lose_digits(table: &DataType, file: &DataType) -> bool {
    use DataType::{Dictionary, Float64, Int64, Struct, UInt64};
    match (table, file) {
        (_, Dictionary(_, values)) => may_lose_digits(table, values),
        (Float64, _) => matches!(file, Int64 | UInt64) || file.is_decimal(),
        (Struct(wanted), Struct(stored)) => wanted.iter().any(|member| {
            let stored = stored.find(member.name());
            stored
                .is_some_and(|(_, stored)| may_lose_digits(member.data_type(), stored.data_type()))
        }),
        _ => (element(table).zip(element(file))).is_some_and(|(t, f)| may_lose_digits(t, f)),
    }
}

/// `column`, made to fail on a value that would lose digits as `wanted`.
pub(super) fn guard_digits(
    column: PhysicalExprRef,
    wanted: &FieldRef,
    stored: &FieldRef,
) -> PhysicalExprRef {
    const NAME: &str = "keeps_digits";
    let (wanted, data_type) = (Arc::clone(wanted), stored.data_type());
    let check = move |arguments: &[ColumnarValue]| {
        check_digits(
            &arguments[0].to_array(1)?,
            wanted.data_type(),
            wanted.name(),
        )?;
        Ok(arguments[0].clone())
    };
    let (takes, gives) = (vec![data_type.clone()], data_type.clone());
    let function = create_udf(NAME, takes, gives, Volatility::Immutable, Arc::new(check));
    let (function, field) = (Arc::new(function), Arc::clone(stored));
    Arc::new(ScalarFunctionExpr::new(
        NAME,
        function,
        vec![column],
        field,
        Arc::default(),
    ))
}

fn check_digits(values: &ArrayRef, wanted: &DataType, name: &str) -> Result<()> {
    if !may_lose_digits(wanted, values.data_type()) {
        return Ok(());
    }
    if let (DataType::Struct(members), Some(stored)) = (wanted, values.as_struct_opt()) {
        return members.iter().try_for_each(|member| {
            let stored = stored.column_by_name(member.name());
            stored.map_or(Ok(()), |values| {
                check_digits(values, member.data_type(), name)
            })
        });
    }
    if let Some(items) = values.to_data().child_data().first() {
        let wanted = element(wanted).unwrap_or(wanted);
        return check_digits(&make_array(items.clone()), wanted, name);
    }
    let there_and_back = cast(&cast(values, wanted)?, values.data_type())?;
    match distinct(values, &there_and_back)?
        .values()
        .set_indices()
        .next()
    {
        None => Ok(()),
        Some(row) => exec_err!(
            "Column '{name}' has {}, which DOUBLE, its type in the sampled files, cannot hold. \
             Declare the schema",
            array_value_to_string(values, row)?
        ),
    }
}
