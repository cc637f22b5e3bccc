//! Corrects the stock Parquet scans inside another provider's plan. They then trust
//! no misleading statistics, and heed the marks of Spark's legacy calendar.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::calendar::LegacyCalendar;
use super::conform::Conversion;
use super::widening::Types;
use crate::compat::{Reliance, without_false_evidence};
use crate::plan::{Plan, replace_nodes};
use crate::prunable::stock_file_scan;

pub(crate) fn with_checked_footers(plan: Plan) -> Result<Plan> {
    replace_nodes(plan, checked_scan)
}

fn checked_scan(plan: &Plan) -> Option<Plan> {
    let mut config = stock_file_scan(plan)?.clone();
    let source = config.file_source.downcast_ref::<ParquetSource>()?;
    let factory = Arc::new(Checked(Arc::clone(source.parquet_file_reader_factory()?)));
    config.file_source = Arc::new(source.clone().with_parquet_file_reader_factory(factory));
    let adapter = config.expr_adapter_factory.take();
    let adapter = adapter.unwrap_or_else(|| Arc::new(DefaultPhysicalExprAdapterFactory));
    config.expr_adapter_factory = Some(Arc::new(Checked(adapter)));

    let fields = config.file_schema().fields().iter().enumerate();
    let floats = Vec::from_iter(
        fields
            .filter(|(_, f)| f.data_type().is_floating())
            .map(|(at, _)| at),
    );
    if floats.is_empty() {
        return Some(DataSourceExec::from_data_source(config));
    }
    let without_float_bounds = |statistics: &Statistics| {
        let mut statistics = statistics.clone();
        for at in &floats {
            if let Some(column) = statistics.column_statistics.get_mut(*at) {
                (column.min_value, column.max_value) = (Precision::Absent, Precision::Absent);
            }
        }
        statistics
    };
    for group in &mut config.file_groups {
        let mut files = group.files().to_vec();
        for file in &mut files {
            file.statistics = file
                .statistics
                .as_deref()
                .map(without_float_bounds)
                .map(Arc::new);
        }
        *group = FileGroup::new(files);
    }
    let statistics = without_float_bounds(&config.statistics());
    let config = FileScanConfigBuilder::from(config).with_statistics(statistics);
    Some(DataSourceExec::from_data_source(config.build()))
}

/// One of a scan's own factories, readers or adapters, with the corrections added.
#[derive(Debug)]
struct Checked<T>(T);

impl ParquetFileReaderFactory for Checked<Arc<dyn ParquetFileReaderFactory>> {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        footer_size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(Checked(self.0.create_reader(
            partition,
            file,
            footer_size_hint,
            metrics,
        )?)))
    }
}

impl AsyncFileReader for Checked<Box<dyn AsyncFileReader + Send>> {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.0.get_bytes(range)
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        self.0.get_byte_ranges(ranges)
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        let footer = self.0.get_metadata(options);
        async { without_false_evidence(footer.await?, &|_| Reliance::Full) }.boxed()
    }
}

impl PhysicalExprAdapterFactory for Checked<Arc<dyn PhysicalExprAdapterFactory>> {
    fn create(
        &self,
        logical: SchemaRef,
        physical: SchemaRef,
    ) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let adapter = self.0.create(logical, Arc::clone(&physical))?;
        let calendar = LegacyCalendar::of(physical.metadata());
        Ok(
            match physical
                .fields()
                .iter()
                .any(|f| calendar.affects(f.data_type()))
            {
                true => Arc::new(Checked((adapter, physical, calendar))),
                false => adapter,
            },
        )
    }
}

impl PhysicalExprAdapter for Checked<(Arc<dyn PhysicalExprAdapter>, SchemaRef, LegacyCalendar)> {
    fn rewrite(&self, expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
        let (adapter, physical, calendar) = &self.0;
        let converted = adapter.rewrite(expr)?.transform_up(|part| {
            let column = part.downcast_ref::<Column>();
            let stored = column.and_then(|column| physical.fields().get(column.index()));
            let Some(stored) = stored.filter(|field| calendar.affects(field.data_type())) else {
                return Ok(Transformed::no(part));
            };
            let conversion = Conversion {
                defaults: Default::default(),
                wanted: Arc::clone(stored),
                types: Types::Declared,
                calendar: *calendar,
            };
            Ok(Transformed::yes(conversion.of(part, stored.data_type())))
        });
        converted.data()
    }
}
