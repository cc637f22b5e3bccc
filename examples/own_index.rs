//! A table format of one JSON document, which lists each file with its partition values, the ranges of its
//! columns, and its deleted rows. Implementing `FileIndex` gives it this crate's scan, and all its pruning.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion_dpp::datafusion::arrow::datatypes::{Field, Fields, Schema};
use datafusion_dpp::datafusion::catalog::Session;
use datafusion_dpp::datafusion::common::stats::Precision;
use datafusion_dpp::datafusion::common::{Result, ScalarValue, Statistics};
use datafusion_dpp::datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion_dpp::datafusion::datasource::listing::{ListingTableUrl, PartitionedFile};
use datafusion_dpp::datafusion::prelude::SessionContext;
use datafusion_dpp::{
    DeletedRows, Estimate, FileIndex, FilePages, FileSet, Partition, PartitionFilter,
    PartitionedListingTable, ReadDeletedRows, ScanRequest, SessionContextExt, TableMetadata,
};
use futures::{StreamExt, stream};
use serde::Deserialize;

/// Each column is a name and an Arrow type.
#[derive(Deserialize)]
struct Document {
    columns: Vec<(String, String)>,
    keys: Vec<(String, String)>,
    files: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    path: String,
    size: u64,
    rows: usize,
    values: Vec<Option<String>>,
    #[serde(default)]
    ranges: HashMap<String, (String, String)>,
    #[serde(default)]
    deleted: Vec<u64>,
}

/// The document never changes, so one type is the index, its only version, and that version's root partition.
#[derive(Debug)]
pub(crate) struct JsonIndex {
    metadata: Arc<TableMetadata>,
    estimate: Estimate,
    files: Vec<PartitionedFile>,
}

impl JsonIndex {
    /// The paths in the `json` are relative to `url`.
    pub(crate) async fn open(session: &dyn Session, url: &str, json: &[u8]) -> Result<Self> {
        let document: Document = serde_json::from_slice(json).map_err(std::io::Error::from)?;
        let (columns, keys) = (
            Schema::new(fields(&document.columns)?),
            fields(&document.keys)?,
        );
        let root = ListingTableUrl::parse(url)?;
        let files = document
            .files
            .into_iter()
            .map(|entry| entry.into_file(&root, &columns, &keys));
        let files = files.collect::<Result<Vec<_>>>()?;
        let format = Arc::new(ParquetFormat::default());
        let metadata =
            TableMetadata::try_new(session, url, format, Arc::new(columns), keys).await?;
        Ok(Self {
            estimate: Estimate::of_sample(&metadata, &files, files.len())?,
            metadata: Arc::new(metadata),
            files,
        })
    }
}

fn fields(columns: &[(String, String)]) -> Result<Fields> {
    let field =
        |(name, data_type): &(String, String)| Ok(Field::new(name, data_type.parse()?, true));
    columns.iter().map(field).collect()
}

impl Entry {
    fn into_file(
        self,
        root: &ListingTableUrl,
        columns: &Schema,
        keys: &Fields,
    ) -> Result<PartitionedFile> {
        let typed = |text, field: &Field| ScalarValue::Utf8(text).cast_to(field.data_type());
        let mut statistics =
            Statistics::new_unknown(columns).with_num_rows(Precision::Exact(self.rows));
        for (name, (min, max)) in self.ranges {
            let at = columns.index_of(&name)?;
            let bound = |text| typed(Some(text), columns.field(at)).map(Precision::Exact);
            let column = &mut statistics.column_statistics[at];
            (column.min_value, column.max_value) = (bound(min)?, bound(max)?);
        }
        let values = self
            .values
            .into_iter()
            .zip(keys)
            .map(|(text, key)| typed(text, key));
        let mut file = PartitionedFile::new("", self.size)
            .with_partition_values(values.collect::<Result<_>>()?)
            .with_statistics(Arc::new(statistics));
        file.object_meta.location =
            object_store::path::Path::parse(format!("{}/{}", root.prefix(), self.path))?;
        Ok(match self.deleted.is_empty() {
            true => file,
            false => file.with_extension(DeletedRows(Arc::new(Positions(self.deleted)))),
        })
    }
}

struct Positions(Vec<u64>);

#[async_trait]
impl ReadDeletedRows for Positions {
    async fn positions(&self) -> Result<Vec<u64>> {
        Ok(self.0.clone())
    }
}

#[async_trait]
impl FileIndex for JsonIndex {
    fn metadata(&self) -> &Arc<TableMetadata> {
        &self.metadata
    }

    async fn file_set(self: Arc<Self>, _: &dyn Session) -> Result<Arc<dyn FileSet>> {
        Ok(self)
    }
}

#[async_trait]
impl FileSet for JsonIndex {
    fn metadata(&self) -> &Arc<TableMetadata> {
        &self.metadata
    }

    fn estimate(&self) -> &Estimate {
        &self.estimate
    }

    async fn root(self: Arc<Self>, _: &ScanRequest) -> Result<Arc<dyn Partition>> {
        Ok(self)
    }
}

impl Partition for JsonIndex {
    /// This is called once the join keys are known. A catalog would be asked only now, for `filter.wanted(0)`.
    fn files(&self, filter: &Arc<PartitionFilter>) -> FilePages {
        stream::iter([filter.retain(self.files.clone())]).boxed()
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new().with_dynamic_partition_pruning();
    let index = JsonIndex::open(
        &ctx.state(),
        "data/lake/sales/",
        include_bytes!("own_index.json"),
    )
    .await?;
    ctx.register_table(
        "sales",
        Arc::new(PartitionedListingTable::from_index(Arc::new(index))),
    )?;
    ctx.register_partitioned("days", "data/lake/days", Default::default())
        .await?;

    // Reads two of the seven files, and leaves out one deleted row.
    let query = "SELECT count(*) FROM sales JOIN days USING (day) WHERE holiday";
    ctx.sql(query).await?.show().await
}
