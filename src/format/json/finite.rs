//! JSON has no NaN and no infinity. Arrow's writer would put NULL in their place.

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, exec_err};

use crate::format::schema::parts_of;
use crate::keys::value_type;

pub(in crate::format) fn check_finite(rows: &RecordBatch) -> Result<()> {
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        if let Some(value) = first_not_finite(column)? {
            return exec_err!(
                "Column '{}' has {value}, which JSON cannot hold",
                field.name()
            );
        }
    }
    Ok(())
}

fn first_not_finite(values: &ArrayRef) -> Result<Option<f64>> {
    if value_type(values.data_type()).is_floating() {
        let numbers = cast(values, &DataType::Float64)?;
        return Ok(numbers
            .as_primitive::<Float64Type>()
            .iter()
            .flatten()
            .find(|number| !number.is_finite()));
    }
    for part in parts_of(values) {
        if let found @ Some(_) = first_not_finite(&part)? {
            return Ok(found);
        }
    }
    Ok(None)
}
