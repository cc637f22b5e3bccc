//! The columns of a text table that a write has emptied. Without rows, its files tell no types, and JSON no names.

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{DataFusionError, Result};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use super::layout::Layout;
use super::protocol::{JOURNAL, read_if_there};
use crate::io::Lister;

fn path_in(layout: &Layout) -> Path {
    layout
        .location
        .root()
        .clone()
        .join(JOURNAL)
        .join("columns.arrows")
}

pub(super) async fn keep_columns(
    store: &dyn ObjectStore,
    layout: &Layout,
    columns: &Schema,
) -> Result<()> {
    let no_rows = StreamWriter::try_new(vec![], columns)?.into_inner()?;
    store.put(&path_in(layout), no_rows.into()).await?;
    Ok(())
}

/// The columns that were kept, unless the files have `found` others.
pub(super) async fn kept_columns(
    lister: &Lister,
    layout: &Layout,
    found: &Schema,
) -> Result<Option<SchemaRef>> {
    let Some(bytes) = read_if_there(lister.store(), &path_in(layout)).await? else {
        return Ok(None);
    };
    let kept = StreamReader::try_new(&bytes[..], None).map_err(|error| {
        DataFusionError::from(error)
            .context(format!("Cannot read {}", lister.describe(&path_in(layout))))
    })?;
    let kept = kept.schema();
    Ok(found
        .fields()
        .iter()
        .all(|field| kept.index_of(field.name()).is_ok())
        .then_some(kept))
}
