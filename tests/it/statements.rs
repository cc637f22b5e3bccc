//! Statements that run to their end, and writes that a session cancels.

use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use datafusion_dpp::{Replanner, SessionContextExt, SessionStateBuilderExt};

use crate::support::{Lake, assert_mentions, in_time, try_rows};

/// The table `t`, whose second partition has a column that the samples lack.
async fn drifting_lake() -> Lake {
    let lake = Lake::new();
    for p in 1..10 {
        let late = if p == 2 { ", 'x' AS late" } else { "" };
        lake.put(&format!("t/p={p}/f"), &format!("SELECT {p} AS v{late}"))
            .await;
    }
    lake.create("t", "").await.unwrap();
    lake
}

#[tokio::test]
async fn a_view_learns_a_column() {
    let lake = drifting_lake().await;
    for sql in [
        "CREATE VIEW few AS SELECT * FROM t WHERE p < 3",
        "CREATE VIEW fewer AS SELECT * FROM few WHERE p > 1",
    ] {
        lake.learning(sql).await.unwrap();
    }
    assert_eq!(
        lake.learning("SELECT * FROM fewer").await.unwrap(),
        ["2|x|2"]
    );
}

#[tokio::test]
async fn views_and_prepared_statements_follow_their_tables_names() {
    let lake = Lake::new();
    for (sql, expected) in [
        ("CREATE TABLE m AS SELECT 1 AS n", ""),
        ("CREATE VIEW a AS SELECT * FROM m", ""),
        ("CREATE VIEW b AS SELECT n * 10 AS n FROM a", ""),
        ("PREPARE add AS INSERT INTO m VALUES ($1)", ""),
        ("CREATE OR REPLACE TABLE m AS SELECT 2 AS n", ""),
        ("EXECUTE add(3)", "1"),
        ("SELECT sum(n) FROM b", "50"),
        ("CREATE OR REPLACE VIEW a AS SELECT n + 1 AS n FROM b", ""),
        ("SELECT sum(n) FROM b", "520"),
        ("SELECT sum(n) FROM a", "52"),
        ("SELECT sum(n) FROM b", "520"),
        ("DROP VIEW a", ""),
    ] {
        assert_eq!(
            lake.learning(sql).await.unwrap().concat(),
            expected,
            "{sql}"
        );
    }
    assert!(
        lake.learning("SELECT * FROM b")
            .await
            .unwrap_err()
            .contains("dropped")
    );
}

#[tokio::test]
async fn a_subquery_does_not_take_a_column_that_its_samples_lack_from_the_outer_query() {
    let sql =
        "SELECT * FROM (SELECT 'q' AS late) o WHERE EXISTS (SELECT 1 FROM t WHERE late = 'q')";
    assert!(
        drifting_lake()
            .await
            .learning(sql)
            .await
            .unwrap_err()
            .contains("qualify the column")
    );
}

#[tokio::test]
async fn a_prepared_statement_learns_a_column() {
    let lake = drifting_lake().await;
    lake.learning("PREPARE one(BIGINT) AS SELECT * FROM t WHERE p = $1")
        .await
        .unwrap();
    assert_eq!(lake.learning("EXECUTE one(1)").await.unwrap(), ["1|1"]);
    assert_eq!(lake.learning("EXECUTE one(2)").await.unwrap(), ["2|x|2"]);
    assert_eq!(lake.learning("EXECUTE one(1)").await.unwrap(), ["1|∅|1"]);
}

#[tokio::test]
async fn a_statement_means_the_same_before_and_after_a_column_is_learned() {
    for sql in [
        "SELECT v FROM (SELECT * FROM t ORDER BY 2, 1 LIMIT 1 OFFSET 3)",
        "SELECT max(v) FROM t NATURAL JOIN (SELECT 'x' AS late) o",
        "SELECT count(*) FROM (SELECT 'x' AS late) o WHERE EXISTS (SELECT 1 FROM t WHERE late || v = 'x1')",
    ] {
        let lake = drifting_lake().await;
        let before = lake.learning(sql).await.unwrap();
        lake.learning("SELECT * FROM t").await.unwrap();
        assert_eq!(before, lake.learning(sql).await.unwrap(), "{sql}");
    }
}

#[tokio::test]
async fn a_loop_of_one_s_own_learns_too() {
    let lake = drifting_lake().await;
    let error = try_rows(&lake.ctx, "SELECT * FROM t").await.unwrap_err();
    assert!(Replanner::new().learn_from(&lake.ctx, &error));
    assert_eq!(
        lake.learning("SELECT max(late) FROM t").await.unwrap(),
        ["x"]
    );
}

#[tokio::test]
async fn cancelling_one_session_s_writes_leaves_another_s_alone() {
    let (lakes, mut writes) = ([drifting_lake().await, drifting_lake().await], vec![]);
    for lake in &lakes {
        lake.store.faults.lock().stalling = Some("p=3/");
        let ctx = lake.ctx.clone();
        let insert = "INSERT INTO t SELECT v, 20 FROM t WHERE p = 3";
        writes.push(tokio::spawn(async move { try_rows(&ctx, insert).await }));
        let has_begun = async || lake.store.is_reading() && lake.files().await.len() > 9;
        in_time(async {
            while !has_begun().await {
                tokio::task::yield_now().await
            }
        })
        .await;
    }
    in_time(lakes[0].ctx.cancel_writes()).await;
    let error = writes.remove(0).await.unwrap().unwrap_err();
    assert_mentions(&error.to_string(), &["cancelled"]);
    assert_eq!(lakes[0].files().await.len(), 9);
    assert_eq!(lakes[0].rows("INSERT INTO t VALUES (1, 20)").await, ["1"]);

    assert!(!writes[0].is_finished() && lakes[1].files().await.len() > 9);
    writes[0].abort();
    writes.remove(0).await.unwrap_err();
    in_time(lakes[1].ctx.wait_for_cancelled_writes()).await;
    assert_eq!(lakes[1].files().await.len(), 9);
}

#[tokio::test]
async fn the_plan_of_a_write_runs_once() {
    let lake = drifting_lake().await;
    let plan = lake.plan("INSERT INTO t VALUES (1, 20)").await;
    let run = async || collect(std::sync::Arc::clone(&plan), lake.ctx.task_ctx()).await;
    run().await.unwrap();
    assert_mentions(&run().await.unwrap_err().to_string(), &["only once"]);
    assert_eq!(lake.rows("SELECT count(*) FROM t").await, ["10"]);
}

#[tokio::test]
async fn a_strict_session_refuses_an_outer_join_that_stock_sql_has_planned_with_using() {
    let state = SessionStateBuilder::new().with_default_features();
    let ctx = SessionContext::new_with_state(state.with_strict_sql().build());
    let sql = "SELECT * FROM (SELECT 1 AS k) b LEFT JOIN (SELECT 2 AS k) a USING (k)";
    let error = ctx.sql(sql).await.unwrap().collect().await.unwrap_err();
    assert!(error.to_string().contains("Query"), "{error}");
}
