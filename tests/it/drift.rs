//! Columns, members and types that only some files have. Of `p=1` to `p=7`, 1, 4 and 7 are sampled.

use datafusion_dpp::SessionContextExt;

use crate::support::{Lake, ORIGIN, assert_mentions};

/// A table `t` whose `p=2` has the columns `odd`, and whose other partitions have `usual`.
async fn lake_of(usual: &str, odd: &str) -> Lake {
    let lake = Lake::new();
    for p in 1..=7 {
        let columns = if p == 2 { odd } else { usual };
        lake.put(&format!("t/p={p}/f"), &format!("SELECT {columns}"))
            .await;
    }
    lake.create("t", "").await.unwrap();
    lake
}

async fn text_lake(format: &str, partitions: usize, usual: &str, odd: &str) -> Lake {
    let lake = Lake::new();
    for p in 1..=partitions {
        lake.put_bytes(&format!("t/p={p}/f"), if p == 2 { odd } else { usual })
            .await;
    }
    lake.open("t/", &format!("STORED AS {format}"))
        .await
        .unwrap();
    lake
}

#[tokio::test]
async fn what_the_samples_lack_is_an_error_and_is_then_learnt() {
    let int = "CAST(1 AS INT) AS n";
    for (usual, odd, select, named, expected) in [
        ("1 AS v", "2 AS v, 50 AS coupon", "*", "'coupon'", "2|50|2"),
        (
            "{'a': 1} AS s",
            "{'b': 3, 'a': 2} AS s",
            "s",
            "'s'",
            "{a: 2, b: 3}",
        ),
        (
            "[{'a': 1}] AS l",
            "[{'b': 3}] AS l",
            "l",
            "'l'",
            "[{a: ∅, b: 3}]",
        ),
        (
            "MAP {'k': {'a': 1}} AS m",
            "MAP {'k': {'b': 3, 'a': 2}} AS m",
            "m",
            "'m'",
            "{k: {a: 2, b: 3}}",
        ),
        (int, "5000000000 AS n", "n", "5000000000", "5000000000"),
        (int, "1.5 AS n", "n", "'n'", "1.5"),
    ] {
        let lake = lake_of(usual, odd).await;
        let sql = format!("SELECT {select} FROM t WHERE p = 2");
        assert_mentions(
            &lake.error(&sql).await,
            &["t/p=2/f", named, "dpp.merge_schemas"],
        );
        assert_eq!(lake.learning(&sql).await.unwrap(), [expected]);
        assert_eq!(
            lake.learning(&sql.replace("= 2", "> 0"))
                .await
                .unwrap()
                .len(),
            7
        );
    }
}

#[tokio::test]
async fn a_query_that_needs_nothing_new_is_not_disturbed() {
    let lake = lake_of(
        "CAST(1 AS INT) AS n, {'a': 1} AS s",
        "2 AS n, {'a': 2, 'b': 3} AS s, 0 AS x",
    )
    .await;
    assert_eq!(
        lake.rows("SELECT sum(n), sum(s['a']) FROM t").await,
        ["8|8"]
    );
    lake.open("t/", "(n INT, p INT) STORED AS PARQUET")
        .await
        .unwrap();
    assert_eq!(lake.rows("SELECT * FROM t WHERE p = 2").await, ["2|2"]);
}

#[tokio::test]
async fn every_way_to_take_all_columns_gets_the_new_one() {
    for (sql, expected) in [
        ("SELECT * EXCLUDE (v) FROM t WHERE p = 2", "50|2".to_owned()),
        (
            "SELECT count(*) FROM (SELECT DISTINCT * FROM t WHERE p = 2)",
            "2".to_owned(),
        ),
        (
            &format!("SELECT * FROM '{ORIGIN}/t/' WHERE p = 2"),
            "1|50|2".to_owned(),
        ),
    ] {
        let lake = lake_of("1 AS v", "1 AS v, unnest([50, 60]) AS coupon").await;
        let _ = lake.ctx.clone().with_path_tables();
        assert_eq!(lake.learning(sql).await.unwrap()[0], expected);
    }
}

#[tokio::test]
async fn what_cannot_be_learnt_ends_in_an_error_and_spoils_nothing_else() {
    let lake = lake_of("1 AS v", "'x' AS v, 2 AS w").await;
    lake.rows("CREATE VIEW everything AS SELECT * FROM t").await;
    for sql in ["SELECT v FROM t", "SELECT * FROM everything"] {
        assert_mentions(&lake.learning(sql).await.unwrap_err(), &["t/p=2/f"]);
    }
    assert_eq!(
        lake.learning("SELECT * FROM t WHERE p = 1").await.unwrap(),
        ["1|1"]
    );
    assert_mentions(
        &lake.learning("SELECT w FROM t").await.unwrap_err(),
        &["named w", "dpp.merge_schemas"],
    );
}

#[tokio::test]
async fn text_tables_learn_too() {
    let late_key = "{\"v\":1}\n".repeat(1500) + "{\"v\":2,\"fault\":\"hot\"}\n";
    for (format, usual, odd, select, expected) in [
        ("CSV", "v\n1\n", "v,note\n2,x\n", "*", "2|x|2"),
        ("CSV", "v\n1\n", "v\n2\n00417\n", "min(v)", "00417"),
        ("CSV", "v\n1\n", "v\n2.5\n", "v", "2.5"),
        (
            "JSON",
            "{\"v\":1}",
            &late_key,
            "* FROM (SELECT * FROM t WHERE v = 2) --",
            "2|hot|2",
        ),
        (
            "JSON",
            r#"{"s":{"a":1}}"#,
            r#"{"s":{"a":2,"b":[3]}}"#,
            "s",
            "{a: 2, b: [3]}",
        ),
        ("JSON", r#"{"l":[]}"#, r#"{"l":[3]}"#, "l", "[3]"),
    ] {
        let lake = text_lake(format, 7, usual, odd).await;
        let sql = format!("SELECT {select} FROM t WHERE p = 2");
        assert_mentions(&lake.error(&sql).await, &["t/p=2/f"]);
        assert_eq!(lake.learning(&sql).await.unwrap(), [expected], "{sql}");
    }
}

#[tokio::test]
async fn a_blank_column_is_sampled_further_and_never_compared_as_text() {
    for (format, blank, filled) in [
        ("CSV", "v,fee\n1,\n", "v,fee\n1,9\n1,10\n"),
        ("JSON", r#"{"v":1,"fee":null}"#, "{\"fee\":9}\n{\"fee\":10}"),
    ] {
        let sql = "SELECT max(fee) FROM t";
        assert_eq!(
            text_lake(format, 7, blank, filled).await.rows(sql).await,
            ["10"]
        );

        let lake = text_lake(format, 60, blank, filled).await;
        assert!(lake.store.take().reads.len() <= 14);
        assert_mentions(&lake.error(sql).await, &["t/p=2/f", "'fee'"]);
        assert_eq!(lake.learning(sql).await.unwrap(), ["10"]);
    }
    let words = text_lake("CSV", 60, "v,note\n1,\n", "v,note\n1,late\n").await;
    assert_eq!(words.rows("SELECT max(note) FROM t").await, ["late"]);
}

#[tokio::test]
async fn narrow_dictionaries_have_room_for_the_whole_table() {
    let lake = Lake::new();
    for p in 1..=3 {
        let name = format!("arrow_cast('n{p}' || value, 'Dictionary(Int8, Utf8)')");
        lake.put(
            &format!("t/p={p}/f"),
            &format!("SELECT {name} AS name FROM range(100)"),
        )
        .await;
    }
    lake.create("t", "").await.unwrap();
    assert_eq!(
        lake.rows("SELECT name FROM t GROUP BY name").await.len(),
        300
    );
}

#[tokio::test]
async fn members_of_a_map_are_matched_by_name() {
    let lake = lake_of(
        "MAP {'k': {'a': 1, 'b': 2}} AS m",
        "MAP {'k': {'b': 7}} AS m",
    )
    .await;
    assert_eq!(
        lake.rows("SELECT m FROM t WHERE p = 2").await,
        ["{k: {a: ∅, b: 7}}"]
    );
}

#[tokio::test]
async fn a_pushed_filter_applies_to_a_member_of_another_type() {
    let lake = lake_of(
        "{'qty': 1.5} AS line, 0 AS id",
        "{'qty': value} AS line, value AS id FROM range(3)",
    )
    .await;
    lake.set("datafusion.execution.parquet.pushdown_filters = true")
        .await;
    assert_eq!(
        lake.rows("SELECT id FROM t WHERE line['qty'] > 1.7").await,
        ["2"]
    );
}
