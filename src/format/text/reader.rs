//! Puts a text format's decoder under DataFusion's own projection of file and partition columns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use datafusion::arrow::array::{Int64Array, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, internal_err};
use datafusion::datasource::listing::{FileRange, PartitionedFile};
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, FileScanConfig};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::TaskContext;
use datafusion::functions::core::file_row_index::FileRowIndexFunc;
use datafusion::logical_expr::{Volatility, create_udf};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_adapter::rewrite::{
    expr_references_scalar_udf, rewrite_file_row_index_expr,
};
use datafusion_datasource::projection::{ProjectionOpener, SplitProjection};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use crate::format::interface::{Batches, FileReader, Wanted, WorkerFit};
use crate::io::PinnedFile;

const STORED_TEXT: &str = "__stored_text";
const ROW_NUMBER: &str = "__row_number";

/// What one reading of a file is to yield.
#[derive(Clone)]
pub(crate) struct TextScan {
    pub(crate) table: TableSchema,
    /// The file columns to decode, and their schema. Past the last, they count again for their [`stored_text`].
    pub(crate) columns: Vec<usize>,
    pub(crate) schema: SchemaRef,
    pub(crate) batch_size: usize,
    pub(crate) wanted: Wanted,
    is_plain: Arc<AtomicBool>,
}

impl TextScan {
    /// Notes whether what has been read so far is as DataFusion's own reader would read it.
    pub(crate) fn note_plain(&self, is_plain: bool) {
        self.is_plain.fetch_and(is_plain, Relaxed);
    }
}

#[async_trait]
pub(crate) trait TextDecoder: Send + Sync {
    /// The rows that begin within `range`, or all. A file that cannot be cut at line ends is read
    /// whole for the range that starts it, and not at all for the others.
    async fn decode(
        &self,
        file: &Arc<PinnedFile>,
        range: Option<&FileRange>,
        scan: TextScan,
    ) -> Result<Batches>;
}

pub(crate) struct TextReader<D> {
    decoder: D,
    /// The file columns, their texts if any is wanted, and then the row's number.
    decoded: Schema,
    projection: SplitProjection,
    scan: TextScan,
}

impl<D: TextDecoder + 'static> TextReader<D> {
    pub(crate) fn boxed(
        decoder: D,
        config: &FileScanConfig,
        wanted: Wanted,
        context: &TaskContext,
    ) -> Result<Box<dyn FileReader>> {
        let table = config.file_source.table_schema();
        let stored = table.file_schema().fields();
        let outputs = config.file_source.projection().cloned();
        let outputs = outputs.unwrap_or_else(|| SplitProjection::unprojected(table).source);
        let has_texts = outputs.iter().any(|output| {
            output
                .expr
                .exists(|part| Ok(text_of(part).is_some()))
                .unwrap_or(false)
        });
        let text = |(at, _)| {
            Arc::new(Field::new(
                format!("{STORED_TEXT}_{at}"),
                DataType::Utf8,
                true,
            ))
        };
        let mut fields = Vec::from_iter(
            stored
                .iter()
                .cloned()
                .chain(stored.iter().enumerate().filter(|_| has_texts).map(text)),
        );
        let width = fields.len();
        fields.push(Arc::new(Field::new(ROW_NUMBER, DataType::Int64, true)));
        let decoded = Schema::new(fields);
        let outputs =
            outputs.try_map_exprs(|output| over_decoded(output, stored.len(), &decoded))?;
        let projection = SplitProjection::new(&decoded, &outputs);
        let mut columns = projection.file_indices.clone();
        columns.retain(|at| *at < width);
        let scan = TextScan {
            table: table.clone(),
            schema: Arc::new(
                decoded
                    .project(&columns)?
                    .with_metadata(table.file_schema().metadata().clone()),
            ),
            columns,
            batch_size: context.session_config().batch_size(),
            wanted,
            is_plain: Arc::default(),
        };
        Ok(Box::new(Self {
            decoder,
            decoded,
            projection,
            scan,
        }))
    }
}

#[async_trait]
impl<D: TextDecoder> FileReader for TextReader<D> {
    async fn read(&self, file: PartitionedFile, pinned: &Arc<PinnedFile>) -> Result<Batches> {
        let scan = self.scan.clone();
        let mut batches = self
            .decoder
            .decode(pinned, file.range.as_ref(), scan)
            .await?;
        if self.projection.file_indices.len() > self.scan.columns.len() {
            let schema = Arc::new(self.decoded.project(&self.projection.file_indices)?);
            let mut numbers = 0..;
            let add_numbers = move |rows: Result<RecordBatch>| {
                let (_, mut columns, count) = rows?.into_parts();
                columns.push(Arc::new(Int64Array::from_iter_values(
                    numbers.by_ref().take(count),
                )));
                Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)
            };
            batches = Box::pin(batches.map(add_numbers));
        }
        let opened = Arc::new(AlreadyOpen(Mutex::new(Some(batches))));
        let projected = ProjectionOpener::try_new(self.projection.clone(), opened, &self.decoded)?;
        projected.open(file)?.await
    }

    /// Any line may hold what a stock reader would misread, so this reads them all.
    async fn fit_for_workers(
        &self,
        _file: &PartitionedFile,
        pinned: &Arc<PinnedFile>,
    ) -> Result<WorkerFit> {
        let scan = TextScan {
            is_plain: Arc::new(AtomicBool::new(true)),
            ..self.scan.clone()
        };
        let mut batches = self.decoder.decode(pinned, None, scan.clone()).await?;
        let mut has_rows = false;
        while let Some(batch) = batches.try_next().await? {
            has_rows |= batch.num_rows() > 0;
        }
        Ok(match (has_rows, scan.is_plain.load(Relaxed)) {
            (false, _) => WorkerFit::Empty,
            (true, true) => WorkerFit::Right,
            (true, false) => WorkerFit::Wrong("it is not saved as the table's options say"),
        })
    }
}

/// Whether the reader must count a file's rows for `file_row_index()`, and so must begin at the first.
pub(crate) fn counts_rows(scan: &FileScanConfig) -> bool {
    let mut outputs = scan.file_source.projection().into_iter().flatten();
    outputs.any(|output| expr_references_scalar_udf::<FileRowIndexFunc>(&output.expr))
}

/// `output` over the `decoded` columns, which begin with the `stored` ones, and then the partition columns.
fn over_decoded(
    output: PhysicalExprRef,
    stored: usize,
    decoded: &Schema,
) -> Result<PhysicalExprRef> {
    let width = decoded.fields().len();
    let moved = output.transform_down(|part| {
        let column = match (text_of(&part), part.downcast_ref::<Column>()) {
            (Some(at), _) => Column::new(decoded.field(stored + at).name(), stored + at),
            (_, Some(key)) if key.index() >= stored => {
                Column::new(key.name(), key.index() - stored + width)
            }
            _ => return Ok(Transformed::no(part)),
        };
        Ok(Transformed::yes(Arc::new(column) as _))
    });
    rewrite_file_row_index_expr(moved?.data, ROW_NUMBER, width - 1)
}

/// The text of a file's column `at`, as it is stored: `1.10` for 1.1, and an empty text for `""`. It is NULL where
/// the value is to be spelt anew. Only the reader of a format that has spellings can compute it.
pub(crate) fn stored_text(at: usize, columns: &Schema) -> PhysicalExprRef {
    let field = columns.field(at);
    let fail = Arc::new(|_: &[_]| {
        internal_err!("The stored text of a column is wanted outside its reader")
    });
    let function = create_udf(
        STORED_TEXT,
        vec![field.data_type().clone()],
        DataType::Utf8,
        Volatility::Immutable,
        fail,
    );
    let (column, result) = (
        Arc::new(Column::new(field.name(), at)),
        Field::new(STORED_TEXT, DataType::Utf8, true),
    );
    Arc::new(ScalarFunctionExpr::new(
        STORED_TEXT,
        Arc::new(function),
        vec![column],
        result.into(),
        Arc::default(),
    ))
}

/// The column whose [`stored_text`] the `expr` is.
fn text_of(expr: &PhysicalExprRef) -> Option<usize> {
    let call = expr
        .downcast_ref::<ScalarFunctionExpr>()
        .filter(|call| call.name() == STORED_TEXT)?;
    Some(call.args().first()?.downcast_ref::<Column>()?.index())
}

/// The reader for [`Wanted::NoRows`].
pub(crate) fn unopened_reader(
    config: &FileScanConfig,
    context: &TaskContext,
) -> Result<Box<dyn FileReader>> {
    TextReader::boxed(OneRow, config, Wanted::NoRows, context)
}

struct OneRow;

#[async_trait]
impl TextDecoder for OneRow {
    async fn decode(
        &self,
        _: &Arc<PinnedFile>,
        _: Option<&FileRange>,
        scan: TextScan,
    ) -> Result<Batches> {
        let one = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(scan.schema, vec![], &one)?;
        Ok(Box::pin(futures::stream::iter([Ok(row)])))
    }
}

/// Hands `ProjectionOpener` a stream that has been opened with its file's own store.
struct AlreadyOpen(Mutex<Option<Batches>>);

impl FileOpener for AlreadyOpen {
    fn open(&self, _file: PartitionedFile) -> Result<FileOpenFuture> {
        let batches = self.0.lock().take();
        let batches = batches.unwrap_or_else(|| Box::pin(futures::stream::empty()));
        Ok(std::future::ready(Ok(batches)).boxed())
    }
}
