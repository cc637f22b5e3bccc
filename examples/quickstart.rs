use datafusion_dpp::SessionContextExt;
use datafusion_dpp::datafusion::{error::Result, prelude::SessionContext};

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new().with_dynamic_partition_pruning();
    for table in ["sales", "days"] {
        let location = format!("data/lake/{table}");
        let create =
            format!("CREATE EXTERNAL TABLE {table} STORED AS PARQUET LOCATION '{location}'");
        ctx.sql(&create).await?;
    }
    // Lists and reads only the holidays among the `day=…` directories of `sales`.
    let query = "SELECT sum(amount) FROM sales JOIN days USING (day) WHERE holiday";
    ctx.sql(query).await?.show().await
}
