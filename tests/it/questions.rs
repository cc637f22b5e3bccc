//! Questions that directory names can answer, and shapes that keys pass through.

use datafusion_dpp::SessionContextExt;

use crate::support::files::{batch_of, sorted_rows};
use crate::support::{Lake, ORIGIN, assert_mentions, resolving_lake, rows};

/// `t` has v = 0 and 1 for each of three regions and thirty days and NULL, and some empty days.
async fn lake_in(lake: Lake, format: &str) -> Lake {
    let columns = "(v BIGINT, region BIGINT, day BIGINT)";
    let values =
        "SELECT v, region, nullif(day, 0) FROM range(2) a(v), range(3) b(region), range(31) c(day)";
    lake.open(
        "t/",
        &format!("{columns} STORED AS {format} PARTITIONED BY (region, day)"),
    )
    .await
    .unwrap();
    lake.rows(&format!("INSERT INTO t {values}")).await;
    rows(
        &lake.reference,
        &format!("CREATE TABLE t {columns} AS {values}"),
    )
    .await;
    for directory in ["region=1/day=99", "region=7/day=98"] {
        let path = format!("t/{directory}/none");
        match format {
            "PARQUET" => lake.put(&path, "SELECT 1 AS v WHERE false").await,
            "CSV" => lake.put_bytes(&path, "v\n").await,
            _ => lake.put_bytes(&path, "\n").await,
        }
    }
    lake.put_bytes("t/region=2/day=97/_SUCCESS", "").await;
    lake
}

#[tokio::test(flavor = "multi_thread")]
async fn each_question_reads_a_few_files_in_every_format() {
    for (lake, format) in [
        (Lake::new(), "PARQUET"),
        (Lake::new(), "CSV"),
        (Lake::new(), "JSON"),
        (resolving_lake(), "PARQUET"),
    ] {
        let lake = lake_in(lake, format).await;
        for (sql, most) in [
            (
                "SELECT * FROM t ORDER BY day DESC NULLS LAST, region, v LIMIT 3",
                15,
            ),
            ("SELECT * FROM t ORDER BY day DESC, v, region LIMIT 3", 3),
            (
                "SELECT * FROM t ORDER BY region, day, v LIMIT 3 OFFSET 1",
                3,
            ),
            (
                "SELECT * FROM t WHERE v = 1 AND region = 0 ORDER BY day LIMIT 3",
                3,
            ),
            ("SELECT day FROM t ORDER BY day LIMIT 2", 1),
            ("SELECT DISTINCT region FROM t", 4),
            ("SELECT count(DISTINCT region) FROM t WHERE v > 0", 4),
            (
                "SELECT region, max(day), min(day) FROM t GROUP BY region",
                10,
            ),
            ("SELECT max(day) FROM t", 6),
            (
                "SELECT * FROM t WHERE day IN (SELECT DISTINCT day FROM t WHERE day < 90 ORDER BY day DESC LIMIT 3)",
                9,
            ),
        ] {
            let mut reads = lake.check(sql).await.0.reads;
            reads.sort();
            reads.dedup();
            assert!(reads.len() <= most, "{format}: {sql} read {reads:?}");
        }
        for sql in [
            "SELECT DISTINCT region, day FROM t",
            "SELECT * FROM t WHERE v > 5 ORDER BY day LIMIT 1",
        ] {
            lake.check(sql).await;
        }
    }
}

#[tokio::test]
async fn explain_shows_the_question_and_a_damaged_file_is_still_reported() {
    let lake = lake_in(Lake::new(), "PARQUET").await;
    for (sql, shown) in [
        (
            "SELECT * FROM t ORDER BY day DESC, v LIMIT 3",
            "first 3 rows by day DESC",
        ),
        (
            "SELECT region, max(day) FROM t GROUP BY region",
            "max(day) for each region",
        ),
        ("SELECT DISTINCT region FROM t", "one row for each region"),
    ] {
        assert_mentions(
            &lake.rows(&format!("EXPLAIN {sql}")).await.concat(),
            &[shown],
        );
    }
    lake.put_bytes("t/region=0/day=50/cut", "PAR1").await;
    assert_mentions(
        &lake
            .error("SELECT v FROM t ORDER BY day DESC NULLS LAST LIMIT 1")
            .await,
        &["day=50/cut"],
    );
}

#[tokio::test]
async fn partitions_are_listed_without_reading_a_file() {
    let lake = Lake::shapes().await;
    lake.put("g/y=2021/m=3/more", "SELECT 1 AS v").await;
    lake.store.take();
    let sql = "SELECT m, files, bytes > 300, last_modified <= now() FROM partitions('G') WHERE y = 2021 AND m < 5 AND files > 1";
    assert_eq!(lake.rows(sql).await, ["3|2|true|true"]);
    let log = lake.store.take();
    assert_eq!((log.reads.len(), log.partitions().len()), (0, 4));
    assert_eq!(
        lake.rows("SELECT count(*), count(p) FROM partitions('public.fn')")
            .await,
        ["11|10"]
    );
    assert_eq!(
        lake.rows("SELECT * FROM partitions('f') WHERE p NOT IN (1, NULL)")
            .await,
        [""; 0]
    );
    lake.rows("CREATE TABLE memory AS SELECT 1").await;
    for (argument, cause) in [
        ("'nothing'", "not found"),
        ("'memory'", "PartitionedListingTable"),
        ("1", "name"),
        ("", "name"),
    ] {
        assert_mentions(
            &lake
                .error(&format!("SELECT * FROM partitions({argument})"))
                .await,
            &[cause],
        );
    }

    lake.put("late/p=1/f", "SELECT 1 AS v").await;
    lake.ctx.register_lake(ORIGIN).await.unwrap();
    let sql = "SELECT p FROM partitions('late')";
    assert_mentions(&lake.error(sql).await, &["execute_statement"]);
    let statement = lake
        .ctx
        .state()
        .sql_to_statement(sql, &Default::default())
        .unwrap();
    let frame = lake.ctx.execute_statement(statement).await.unwrap();
    assert_eq!(sorted_rows(&frame.collect().await.unwrap()), ["1"]);
}

#[tokio::test]
async fn keys_pass_through_structs_distinct_on_and_windows_by_an_expression() {
    let lake = Lake::shapes().await;
    let narrow = "SELECT n AS w, CAST(n AS INT) AS q FROM range(20) r(n)";
    lake.add("narrow", batch_of(narrow).await, 1).await;
    let by_digit = "(SELECT p, sum(id) OVER (PARTITION BY p % 10) s FROM f)";
    for (from, touched) in [
        ("f JOIN d ON struct(p, v) = struct(k, grp) WHERE grp = 3", 4),
        ("f JOIN d ON (p, v) = (k, grp) WHERE grp = 3", 4),
        (
            "fn JOIN d ON struct(p, 1) = struct(k, 1) WHERE grp IN (3, 99)",
            2,
        ),
        (
            "narrow JOIN d ON struct(CAST(q AS INT), w) = struct(k, k) WHERE grp = 3",
            2,
        ),
        (
            "(SELECT DISTINCT ON (p) p, id FROM f ORDER BY p, id DESC) JOIN d ON p = k WHERE grp = 3",
            4,
        ),
        (
            "(SELECT DISTINCT ON (v) p, id FROM f ORDER BY v, id) JOIN d ON p = k WHERE grp = 1",
            40,
        ),
        (&format!("{by_digit} JOIN d ON p = k WHERE code = '13'"), 4),
        (
            &format!("{by_digit} JOIN d ON p % 10 = k WHERE code = '3'"),
            4,
        ),
        (&format!("{by_digit} JOIN d ON p > k WHERE code = '38'"), 40),
    ] {
        assert_eq!(
            lake.touched(&format!("SELECT * FROM {from}")).await,
            touched,
            "{from}"
        );
    }
}

#[test]
fn an_expression_that_grows_with_each_step_is_given_up() {
    let step = |n| {
        format!(
            ", s{n} AS (SELECT CASE WHEN p > 9 THEN p - 1 ELSE p END AS p, sum(v) v FROM s{} GROUP BY 1)",
            n - 1
        )
    };
    let steps = String::from_iter((1..15).map(step));
    let sql = format!(
        "WITH s0 AS (SELECT p, v FROM f){steps} SELECT v FROM s14 JOIN d ON p = k WHERE grp = 3"
    );
    // Planning a deep query in a debug build needs more than the default stack.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime
        .enable_all()
        .thread_stack_size(64 << 20)
        .build()
        .unwrap();
    let test = runtime.spawn(async move {
        let (log, plan) = Lake::shapes().await.check(&sql).await;
        assert_eq!(log.partitions().len(), 40);
        assert_mentions(
            &datafusion_dpp::PruningReport::of(&plan).to_string(),
            &["too large"],
        );
    });
    runtime.block_on(test).unwrap();
}
