//! Matches a table's columns to the names in a file's header, where DataFusion goes by position.

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Result, exec_err};
use datafusion::datasource::table_schema::TableSchema;

use crate::format::schema::find_field;
use crate::names::same_name;

pub(super) const NO_COMMON_NAME: &str = "The file's first line names none of the table's columns. \
    If a title stands above the header, remove it. If the files have no headers, set the table \
    option 'format.has_header' to false";

pub(super) fn schema_of(names: &[String]) -> Schema {
    let fields = names.iter().map(|n| Field::new(n, DataType::Utf8, true));
    Schema::new(fields.collect::<Vec<_>>())
}

/// What the sampled headers call each declared column.
///
/// A declared schema may rename columns. With `(id, amount)` over files that say `id,amt`, this
/// holds `id` and `amt`, and a later file that says `amt,id` is read by those names.
#[derive(Debug, Clone, Default)]
pub(super) struct SampledNames(Vec<Option<String>>);

impl SampledNames {
    /// Learns from one more header. The samples' own names come before names taken by position,
    /// so `others` holds every sampled header.
    pub(super) fn learn(
        &mut self,
        header: &Schema,
        others: &[Schema],
        declared: &Schema,
        partition_names: &[String],
    ) -> Result<()> {
        self.0.resize(declared.fields().len(), None);
        let place = |name: &str| find_field(header, name, declared).map(|(place, _)| place);
        let mut columns = declared.fields().iter().enumerate();
        let is_alike = header.fields().len() == declared.fields().len()
            && columns.all(|(at, field)| place(field.name()).is_none_or(|place| place == at))
            && partition_names.iter().all(|key| place(key).is_none());
        for (at, column) in declared.fields().iter().enumerate() {
            let mut headers = others.iter();
            if let Some((_, own)) = headers.find_map(|h| find_field(h, column.name(), declared)) {
                self.0[at] = Some(own.name().clone());
            } else if is_alike {
                let name = header.field(at).name();
                let known = self.0[at].get_or_insert_with(|| name.clone());
                if !same_name(known, name) {
                    return exec_err!(
                        "Column '{}' could be '{name}' here, and '{known}' in the first sampled \
                         file. Declare the columns under the headers' names, or if the files have \
                         no headers, set the table option 'format.has_header' to false",
                        column.name()
                    );
                }
            }
        }
        Ok(())
    }

    /// Whether some columns are renamed and others not. Files with the table's names could then
    /// no longer be told from files that lack the renamed columns.
    pub(super) fn is_partly_renamed(&self, declared: &Schema) -> bool {
        let names = self.0.iter().zip(declared.fields());
        let kept: Vec<_> = names
            .filter_map(|(header, field)| Some(same_name(header.as_ref()?, field.name())))
            .collect();
        kept.contains(&true) && kept.contains(&false)
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.0.iter().flatten().any(|known| same_name(known, name))
    }

    /// Where each of the table's file columns is under `header`.
    pub(super) fn places(
        &self,
        header: &Schema,
        table: &TableSchema,
        is_inferred: bool,
    ) -> Result<Vec<Option<usize>>> {
        let (file_schema, all) = (table.file_schema(), table.table_schema());
        let sampled = |column: usize| self.0.get(column)?.as_deref();
        let place_of = |name: &str| find_field(header, name, all).map(|(at, _)| at);
        let mut places: Vec<_> = (all.fields().iter().enumerate())
            .map(|(at, field)| {
                place_of(field.name().trim())
                    .or(place_of(field.name()))
                    .or_else(|| place_of(sampled(at)?))
            })
            .collect();
        let width = file_schema.fields().len();
        let of_keys = places.split_off(width);
        if places.iter().all(Option::is_none) {
            let name = file_schema.fields().first().map_or("", |f| f.name());
            return exec_err!("Column '{name}' is missing, like all the others. {NO_COMMON_NAME}");
        }
        // An unknown name in a missing column's place may be a new name for it, or a new column.
        let may_be_renamed = !is_inferred
            && header.fields().len() == width
            && (places.iter().enumerate()).all(|(at, place)| place.is_none_or(|p| p == at))
            && of_keys.iter().all(Option::is_none);
        // A declared schema may give every column a new name, and then position is all there is.
        if may_be_renamed && all.fields().iter().all(|f| place_of(f.name()).is_none()) {
            return Ok((0..width).map(Some).collect());
        }
        let is_unsampled = |at: &usize| places[*at].is_none() && sampled(*at).is_none();
        if may_be_renamed && let Some(at) = (0..width).find(is_unsampled) {
            return exec_err!(
                "The file has column '{}' where the table has '{}'. Declare it under the header's \
                 name, or declare both",
                header.field(at).name(),
                file_schema.field(at).name()
            );
        }
        for name in places.iter().flatten().map(|at| header.field(*at).name()) {
            if header.fields().iter().filter(|f| f.name() == name).count() > 1 {
                return exec_err!("The header names column '{name}' twice. Rename one of them");
            }
        }
        Ok(places)
    }
}
