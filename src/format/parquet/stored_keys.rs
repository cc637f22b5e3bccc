//! Some writers store the partition columns in the files too, and a rewrite leaves those out.

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::Fields;
use datafusion::common::{Result, ScalarValue};
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::file::metadata::ParquetMetaData;

use crate::format::schema::stored_key;
use crate::names::same_name;

/// Fails unless the footer shows that such columns say no more than the directory's `values`.
pub(super) fn check_stored_keys(
    footer: &ParquetMetaData,
    keys: &Fields,
    values: &[ScalarValue],
) -> Result<()> {
    let (leaves, groups) = (footer.file_metadata().schema_descr(), footer.row_groups());
    let schema = parquet_to_arrow_schema(leaves, None)?;
    for field in schema.fields() {
        let Some((_, value)) = keys
            .iter()
            .zip(values)
            .find(|(key, _)| same_name(key.name(), field.name()))
        else {
            continue;
        };
        let statistics = StatisticsConverter::try_new(field.name(), &schema, leaves)?;
        let bounds = [
            statistics.row_group_mins(groups)?,
            statistics.row_group_maxes(groups)?,
        ];
        let nulls = statistics.row_group_null_counts(groups)?;
        for (at, group) in groups
            .iter()
            .enumerate()
            .filter(|(_, group)| group.num_rows() > 0)
        {
            let is_value = |bounds: &_| {
                ScalarValue::try_from_array(bounds, at)
                    .is_ok_and(|bound| bound.to_string() == value.to_string())
            };
            let nulls = nulls.is_valid(at).then(|| nulls.value(at));
            let is_alike = match value.is_null() {
                true => nulls == Some(group.num_rows() as u64),
                false => nulls == Some(0) && bounds.iter().all(|bounds| is_value(bounds.as_ref())),
            };
            if !is_alike {
                return Err(stored_key(field.name()));
            }
        }
    }
    Ok(())
}
