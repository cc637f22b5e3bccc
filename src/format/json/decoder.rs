//! Hands checked pieces of a file to Arrow's reader.

use std::io::Cursor;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::FileRange;
use futures::{StreamExt, TryStreamExt, stream};

use super::check::Check;
use super::pieces::Pieces;
use crate::format::interface::Batches;
use crate::format::pinned::PinnedFile;
use crate::format::text::{Lookalikes, TextDecoder, TextScan, is_engine_output};

pub(super) struct JsonDecoder {
    pub(super) is_inferred: bool,
    pub(super) lookalikes: Arc<Lookalikes>,
}

#[async_trait]
impl TextDecoder for JsonDecoder {
    async fn decode(
        &self,
        file: &Arc<PinnedFile>,
        range: Option<&FileRange>,
        scan: TextScan,
    ) -> Result<Batches> {
        let pieces = Pieces::open(file, range).await?;
        scan.note_plain(pieces.is_plain);
        let is_read = |at| scan.columns.contains(&at);
        let check = Check::of_records(
            scan.table.file_schema().fields(),
            &is_read,
            self.is_inferred,
        );
        let pieces = stream::try_unfold((pieces, check), |(mut pieces, check)| async {
            let piece = pieces.next(&check).await?;
            Ok::<_, DataFusionError>(piece.map(|piece| (piece, (pieces, check))))
        });
        let batches = pieces.map(move |piece| {
            let reader = ReaderBuilder::new(Arc::clone(&scan.schema));
            let reader = reader
                .with_batch_size(scan.batch_size)
                .build(Cursor::new(piece?))?;
            Ok::<_, DataFusionError>(stream::iter(reader).map_err(|error| {
                let cure =
                    "A value does not fit its column. Declare the schema, with a type for all";
                DataFusionError::from(error).context(cure)
            }))
        });
        let batches = batches.try_flatten();
        if is_engine_output(file.object()) {
            return Ok(batches.boxed());
        }
        let lookalikes = Arc::clone(&self.lookalikes);
        Ok(batches
            .map(move |batch| checked(batch?, &lookalikes))
            .boxed())
    }
}

fn checked(batch: RecordBatch, lookalikes: &Lookalikes) -> Result<RecordBatch> {
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        if let Some(texts) = column.as_string_opt::<i32>() {
            lookalikes.check(field.name(), texts.iter().flatten())?;
        }
    }
    Ok(batch)
}
