//! Every case of `shapes.toml`.

use crate::support::{Lake, shapes};

async fn check_all(target_partitions: usize) {
    let lake = Lake::shapes().await;
    lake.set(&format!(
        "datafusion.execution.target_partitions = {target_partitions}"
    ))
    .await;
    let defaults = lake.ctx.copied_config();
    let cases = shapes::cases();
    assert!(cases.len() >= 44);
    let mut failures = vec![];
    for (name, case) in cases {
        *lake.ctx.state_ref().write().config_mut() = defaults.clone();
        for setting in &case.set {
            lake.set(setting).await;
        }
        let touched = lake.touched(&case.sql).await;
        if case.reads.is_some_and(|most| touched > most) {
            failures.push(format!("{name} touched {touched} partitions"));
        }
    }
    assert_eq!(failures, [""; 0]);
}

#[tokio::test]
async fn one_target_partition() {
    check_all(1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_target_partitions() {
    check_all(2).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn seven_target_partitions() {
    check_all(7).await;
}
