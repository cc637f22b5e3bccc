//! Crates of functions that the bridge, or their own release, lets into our session.

use crate::support::Lake;

#[tokio::test]
async fn functions_of_other_crates_give_keys_that_prune() {
    let mut lake = Lake::shapes().await;
    datafusion_functions_json::register_all(&mut lake.ctx).unwrap();
    let spark = datafusion_spark::all_default_scalar_functions();
    let pmod = spark.iter().find(|function| function.name() == "pmod");
    lake.ctx.register_udf(pmod.unwrap().as_ref().clone());
    lake.store.take();
    let sql = r#"SELECT p FROM f JOIN (VALUES ('{"day": 3}')) j(doc)
        ON pmod(p, 20) = CAST(doc ->> 'day' AS BIGINT) WHERE v = 1"#;
    assert_eq!(lake.rows(sql).await, ["23", "3"]);
    assert_eq!(lake.store.take().partitions().len(), 2);
}
