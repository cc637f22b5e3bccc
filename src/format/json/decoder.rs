//! Hands checked pieces of a file to Arrow's reader.

use std::io::Cursor;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::json::ReaderBuilder;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::FileRange;
use futures::{StreamExt, TryStreamExt, stream};

use super::check::Check;
use super::hive_keys::HiveKeys;
use super::pieces::Pieces;
use super::sieve::Sieve;
use crate::format::interface::Batches;
use crate::format::rejects::RejectBin;
use crate::format::text::{Author, Guesses, TextDecoder, TextScan};
use crate::io::PinnedFile;

pub(super) struct JsonDecoder {
    pub(super) is_inferred: bool,
    pub(super) guesses: Arc<Guesses>,
    pub(super) hive_keys: Option<Arc<HiveKeys>>,
    pub(super) bin: Option<RejectBin>,
}

#[async_trait]
impl TextDecoder for JsonDecoder {
    async fn decode(
        &self,
        file: &Arc<PinnedFile>,
        range: Option<&FileRange>,
        scan: TextScan,
    ) -> Result<Batches> {
        let ignores_malformed =
            (self.hive_keys.as_ref()).is_some_and(|keys| keys.ignores_malformed);
        let pieces = match self.bin.clone() {
            None => Pieces::open(file, range, ignores_malformed).await?,
            // Only a reading from the start knows a record's line.
            Some(_) if range.is_some_and(|range| range.start > 0) => {
                return Ok(stream::empty().boxed());
            }
            Some(bin) => {
                let columns = scan.table.file_schema();
                let columns = Some((Check::of_columns(columns.fields()), Arc::clone(columns)));
                Pieces::sifted(Sieve {
                    bin,
                    file: Arc::clone(file),
                    columns,
                })
                .await?
            }
        };
        let guesses = match Author::of(file.object()) >= Author::Engine {
            true => &Arc::default(),
            false => &self.guesses,
        };
        let mut check = Check::of_records(&scan, self.is_inferred, guesses);
        self.hive_keys
            .iter()
            .for_each(|keys| check.follow_hive(keys));
        let state = (pieces, check, scan.clone());
        let pieces = stream::try_unfold(state, |(mut pieces, check, scan)| async {
            let piece = pieces.next(&check).await?;
            scan.note_plain(pieces.is_plain);
            Ok::<_, DataFusionError>(piece.map(|piece| (piece, (pieces, check, scan))))
        });
        let batches = pieces.map(move |piece| {
            let reader = ReaderBuilder::new(Arc::clone(&scan.schema));
            let reader = reader
                .with_batch_size(scan.batch_size)
                .build(Cursor::new(piece?))?;
            Ok::<_, DataFusionError>(stream::iter(reader).map_err(|error| {
                let advice =
                    "A value does not fit its column. Declare the schema, with a type for all";
                DataFusionError::from(error).context(advice)
            }))
        });
        Ok(batches.try_flatten().boxed())
    }
}
