//! A file again, without some of its rows. All else stays as it was stored.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use futures::stream::BoxStream;

/// The rows that a copy leaves out.
#[derive(Debug, Clone)]
pub(crate) enum Removed {
    /// Those whose bit is set. A copy that would have no row has no bytes.
    Rows(Arc<BooleanBuffer>),
    /// The copy still tells the columns, as far as the format can.
    All,
}

impl Removed {
    pub(super) fn has(&self, row: usize) -> bool {
        match self {
            Self::Rows(goes) => row < goes.len() && goes.value(row),
            Self::All => true,
        }
    }

    pub(super) fn is_all(&self) -> bool {
        matches!(self, Self::All)
    }
}

pub(crate) struct FileCopy {
    pub(crate) bytes: BoxStream<'static, Result<Bytes>>,
    /// How the `bytes` are still to be compressed.
    pub(crate) compression: FileCompressionType,
    /// What the copy's name must have before its endings, to be read as the original was.
    pub(crate) mark: &'static str,
}
