use std::sync::Arc;

use datafusion_dpp::datafusion::arrow::datatypes::SchemaRef;
use datafusion_dpp::datafusion::catalog::{Session, TableProvider};
use datafusion_dpp::datafusion::logical_expr::{
    TableProviderFilterPushDown as Pushdown, TableType,
};
use datafusion_dpp::datafusion::{error::Result, physical_plan::ExecutionPlan, prelude::*};
use datafusion_dpp::{PrunableTable, SessionContextExt};

/// Stands for a service or a database that can fetch only the rows that it is asked for.
#[derive(Debug)]
struct Orders(DataFrame);

#[async_trait::async_trait]
impl TableProvider for Orders {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.0.schema().inner())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<Pushdown>> {
        Ok(vec![Pushdown::Exact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        columns: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut rows = self.0.clone();
        for filter in filters {
            println!("fetching the orders with {filter}");
            rows = rows.filter(filter.clone())?;
        }
        rows.into_view().scan(session, columns, &[], limit).await
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new().with_dynamic_partition_pruning();
    let rows = "SELECT n AS id, n % 100 AS shop FROM range(1000) r(n)";
    let orders = Arc::new(Orders(ctx.sql(rows).await?));
    let orders = PrunableTable::try_new(orders, ["shop"])?.with_name("orders");
    ctx.register_table("orders", Arc::new(orders))?;

    // Prints: fetching the orders with shop IN ([Int64(7), Int64(42)])
    let query = "SELECT count(*) FROM (VALUES (7), (42)) busy(shop) JOIN orders USING (shop)";
    ctx.sql(query).await?.show().await
}
