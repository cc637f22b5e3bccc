use datafusion_dpp::SessionContextExt;
use datafusion_dpp::datafusion::{error::Result, prelude::SessionContext};

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new().with_dynamic_partition_pruning();
    ctx.register_lake("data/lake").await?;
    let query = "SELECT sum(amount) FROM sales JOIN days USING (day) WHERE holiday";
    ctx.sql(query).await?.show().await
}
