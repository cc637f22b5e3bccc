//! Opening, schemas, text formats, estimates and limits.

use std::fs;
use std::sync::Arc;

use datafusion::common::stats::Precision::Inexact;
use datafusion::physical_plan::{StatisticsArgs, StatisticsContext};
use object_store::local::LocalFileSystem;

use crate::support::files::{batch_of, parquet, put, write_table};
use crate::support::{Lake, ORIGIN, assert_mentions, metric};

#[tokio::test]
async fn opening_takes_the_same_few_requests_whatever_the_size() {
    let lake = Lake::new();
    for (name, days) in [("small", 5), ("large", 100)] {
        let sql = format!("SELECT 1 AS v, d, h FROM range({days}) a(d), range(4) b(h)");
        write_table(lake.store.as_ref(), name, &batch_of(&sql).await, 2).await;
        lake.store.take();
        lake.create(name, "").await.unwrap();
        let log = lake.store.take();
        assert_eq!((log.listings.len(), log.reads.len()), (7, 3));
    }
}

#[tokio::test]
async fn static_filters_prune() {
    let lake = Lake::shapes().await;
    for (sql, touched) in [
        ("SELECT id FROM f WHERE p IN (1, 2) AND v = 1", 2),
        (
            "SELECT id FROM f WHERE (p = 1 AND v = 1) OR (p = 2 AND v = 2)",
            2,
        ),
        ("SELECT id FROM f WHERE p = 1 OR v = 2", 40),
        ("SELECT id FROM fn WHERE p IS NULL", 1),
        ("SELECT v FROM g WHERE m = 3", 4),
        ("SELECT v FROM g WHERE y * 100 + m > 202310", 2),
        (
            "SELECT v FROM s WHERE region LIKE '%/%' OR region = 'São Paulo'",
            2,
        ),
        ("SELECT count(*) FROM e WHERE dt < '2024-01-04'", 3),
    ] {
        assert_eq!(lake.touched(sql).await, touched, "{sql}");
    }
    let (log, _) = lake
        .check("SELECT v FROM g WHERE (y = 2020 AND m = 1) OR (y = 2021 AND m = 2)")
        .await;
    assert_eq!(log.listings.len(), 5);
}

#[tokio::test]
async fn scans_that_keep_everything_or_stop_early_stay_cheap() {
    let lake = Lake::shapes().await;
    assert_eq!(lake.check("SELECT v FROM g").await.0.listings, ["g"]);
    assert_eq!(
        lake.check("SELECT id FROM f JOIN d ON p = k")
            .await
            .0
            .listings,
        ["d", "f", "f"]
    );
    assert_eq!(lake.rows("SELECT id FROM f LIMIT 2").await.len(), 2);
    assert!(lake.store.take().reads.len() <= 2);
    lake.check("SELECT count(*) FROM e").await;
    assert_eq!(lake.check("SELECT count(*) FROM e").await.0.reads, [""; 0]);
}

#[tokio::test]
async fn many_survivors_on_a_remote_store_take_one_flat_listing() {
    let lake = Lake::new();
    lake.add(
        "t",
        batch_of("SELECT 1 AS v, p FROM range(300) a(p)").await,
        1,
    )
    .await;
    // A misfit in a pruned directory is none of this query's business.
    lake.put("t/p=299/h=1/data.parquet", "SELECT 1 AS v").await;
    assert_eq!(
        lake.check("SELECT sum(p) FROM t WHERE p < 200")
            .await
            .0
            .listings,
        ["t", "t"]
    );
    assert_eq!(
        lake.check("SELECT sum(p) FROM t WHERE p < 20")
            .await
            .0
            .listings
            .len(),
        21
    );
}

#[tokio::test]
async fn cached_statistics_skip_files_until_they_change() {
    let lake = Lake::shapes().await;
    let sql = "SELECT id FROM f WHERE id = 71";
    lake.check(sql).await;
    assert_eq!(lake.check(sql).await.0.reads, ["f/p=7/data.parquet"]);
    lake.put("f/p=8/data.parquet", "SELECT 71 AS id, 1 AS v")
        .await;
    assert_eq!(lake.rows(sql).await, ["71", "71"]);
}

#[tokio::test]
async fn a_large_file_is_split_among_partitions() {
    let lake = Lake::new();
    lake.add(
        "t",
        batch_of("SELECT v, 1 AS p FROM range(5000) a(v)").await,
        1,
    )
    .await;
    lake.set("datafusion.optimizer.repartition_file_min_size = 100")
        .await;
    lake.set("datafusion.execution.target_partitions = 3").await;
    let (_, plan) = lake.check("SELECT sum(v) FROM t").await;
    assert_eq!(metric(&plan, "files_selected"), 1);
    lake.check("SELECT count(*) FROM t").await;
}

#[tokio::test]
async fn estimates_are_inexact_and_follow_static_filters() {
    let lake = Lake::shapes().await;
    let plan = lake.plan("SELECT id, p FROM f WHERE p > 30").await;
    let statistics = StatisticsContext::new()
        .compute(plan.as_ref(), &StatisticsArgs::new())
        .unwrap();
    assert_eq!(statistics.num_rows, Inexact(30));
    assert_eq!(statistics.column_statistics[1].null_count, Inexact(0));
}

#[tokio::test]
async fn spellings_of_one_value_are_one_value() {
    let lake = Lake::new();
    for (id, directory) in ["m=01/s=a%3Ab", "m=1/s=a:b", "M=1/s=a+b", "m=2/s=a%253Ab"]
        .iter()
        .enumerate()
    {
        lake.put(&format!("t/{directory}/f"), &format!("SELECT {id} AS id"))
            .await;
    }
    lake.create("t", "PARTITIONED BY (m INT, s VARCHAR)")
        .await
        .unwrap();
    assert_eq!(
        lake.rows("SELECT * FROM t").await,
        ["0|1|a:b", "1|1|a:b", "2|1|a+b", "3|2|a%3Ab"]
    );
    assert_eq!(
        lake.rows("SELECT id FROM t WHERE m = 1 AND s = 'a:b'")
            .await,
        ["0", "1"]
    );
}

#[tokio::test]
async fn a_later_directory_that_does_not_fit_the_inferred_type_is_an_error() {
    let lake = Lake::shapes().await;
    lake.put("f/p=oops/_SUCCESS", "SELECT 1").await;
    lake.check("SELECT id FROM f WHERE p = 7").await;
    lake.put("f/p=07/f", "SELECT 0 AS id, 0 AS v").await;
    for sql in ["SELECT id FROM f", "SELECT id FROM f WHERE p = 7"] {
        assert_mentions(
            &lake.error(sql).await,
            &["spy://lake/f/p=07/f", "dpp.infer_partition_types"],
        );
    }

    lake.set("dpp.infer_partition_types = false").await;
    lake.rows("DROP TABLE g").await;
    lake.create("g", "").await.unwrap();
    assert_eq!(
        lake.rows("SELECT DISTINCT arrow_typeof(y) FROM g").await,
        ["Utf8"]
    );
}

#[tokio::test]
async fn stray_files_are_an_error_that_an_option_settles() {
    let lake = Lake::new();
    for path in ["t/p=1/f", "t/loose", "t/backup/p=1/f", "t/p=2/f"] {
        lake.put(path, "SELECT 1 AS v").await;
    }
    lake.create("t", "").await.unwrap();
    for sql in ["SELECT * FROM t", "SELECT * FROM t WHERE p = 1"] {
        assert_mentions(
            &lake.error(sql).await,
            &["spy://lake/t/", "dpp.skip_stray_files"],
        );
    }
    lake.rows("DROP TABLE t").await;
    lake.create("t", "OPTIONS ('dpp.skip_stray_files' 'true')")
        .await
        .unwrap();
    assert_eq!(lake.rows("SELECT * FROM t").await, ["1|1", "1|2"]);
    assert_eq!(lake.rows("SELECT * FROM t WHERE p = 1").await, ["1|1"]);
}

#[tokio::test]
async fn merging_every_footer_finds_what_sampling_misses() {
    let lake = Lake::new();
    for p in [1, 3, 4, 5] {
        lake.put(&format!("t/p={p}/f"), "SELECT 1 AS v").await;
    }
    lake.put("t/p=2/f", "SELECT 'x' AS extra, 1.5 AS \"V\"")
        .await;
    lake.create("t", "").await.unwrap();
    assert_mentions(
        &lake.error("SELECT v FROM t").await,
        &["t/p=2/f", "Float64", "dpp.merge_schemas"],
    );
    assert_eq!(lake.rows("SELECT count(*) FROM t").await, ["5"]);

    lake.rows("DROP TABLE t").await;
    lake.create("t", "OPTIONS ('dpp.merge_schemas' 'true')")
        .await
        .unwrap();
    assert_eq!(
        lake.rows("SELECT * FROM t WHERE p < 3").await,
        ["1.0|∅|1", "1.5|x|2"]
    );
}

#[tokio::test]
async fn a_filter_on_a_column_in_another_case_is_right_when_warm() {
    let lake = Lake::new();
    lake.put("t/p=1/f", "SELECT 1 AS v").await;
    lake.put("t/p=2/f", "SELECT 2 AS \"V\"").await;
    lake.create("t", "").await.unwrap();
    for pushdown in [false, false, true, true] {
        lake.set(&format!(
            "datafusion.execution.parquet.pushdown_filters = {pushdown}"
        ))
        .await;
        assert_eq!(lake.rows("SELECT * FROM t WHERE v > 1").await, ["2|2"]);
    }
}

#[tokio::test]
async fn csv_and_json_prune_and_are_read_by_name() {
    let lake = Lake::shapes().await;
    for (path, text) in [
        ("csv/p=3/f.csv", "a,b\n1,x\n"),
        ("csv/p=4/f.csv", "a,b\n2,y\n"),
        ("csv/p=13/f.csv", "\u{feff}B,p,a\r\nz,99,3\r\n"),
        ("csv/p=23/f.csv", "a\n4\n"),
        ("json/p=3/f.json", r#"{"a":1,"b":"x"}"#),
        ("json/p=4/f.json", r#"{"a":2,"b":"y"}"#),
        ("json/p=13/f.json", r#"{"b":"z","p":99,"a":3}"#),
        ("json/p=23/f.json", r#"{"a":4}"#),
    ] {
        put(lake.store.as_ref(), path, text).await;
    }
    for format in ["csv", "json"] {
        for columns in ["", "(a INT, b VARCHAR, p INT) PARTITIONED BY (p)"] {
            let location = format!("{ORIGIN}/{format}/");
            lake.rows(&format!("CREATE OR REPLACE EXTERNAL TABLE t {columns} STORED AS {format} LOCATION '{location}'")).await;
            lake.store.take();
            let joined = lake
                .rows("SELECT a, b, p FROM t JOIN d ON p = k WHERE grp = 3")
                .await;
            assert_eq!(joined, ["1|x|3", "3|z|13", "4|∅|23"], "{format} {columns}");
            assert_eq!(lake.store.take().partitions().len(), 3);
            assert_eq!(lake.rows("SELECT count(*), max(p) FROM t").await, ["4|23"]);
        }
    }
}

#[tokio::test]
async fn a_declared_csv_schema_may_rename_the_header() {
    let lake = Lake::new();
    put(
        lake.store.as_ref(),
        "t/p=1/f.csv",
        "First Name;Age\nAda;36\n",
    )
    .await;
    lake.rows(&format!(
        "CREATE EXTERNAL TABLE t (name VARCHAR, age INT, p INT) STORED AS CSV PARTITIONED BY (p)
         LOCATION '{ORIGIN}/t/' OPTIONS ('delimiter' ';')"
    ))
    .await;
    assert_eq!(lake.rows("SELECT * FROM t").await, ["Ada|36|1"]);
}

#[tokio::test]
async fn the_listing_cache_is_bounded_in_time_and_size() {
    let lake = Lake::shapes().await;
    let listings = async || {
        lake.rows("SELECT id FROM f WHERE p = 1").await;
        lake.store.take();
        lake.rows("SELECT id FROM f WHERE p = 1").await;
        lake.store.take().listings.len()
    };
    assert_eq!(listings().await, 2);
    lake.set("dpp.listing_cache_ttl = 3600").await;
    assert_eq!(listings().await, 0);

    lake.put("f/p=1/new", "SELECT 14 AS id, 4 AS v").await;
    assert_eq!(lake.rows("SELECT id FROM f WHERE p = 1").await.len(), 3);
    lake.set("dpp.listing_cache_ttl = 1").await;
    tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    assert_eq!(lake.rows("SELECT id FROM f WHERE p = 1").await.len(), 4);

    lake.set("dpp.listing_cache_ttl = 3600").await;
    lake.set("dpp.listing_cache_size = 10").await;
    assert_eq!(listings().await, 2);
}

#[tokio::test]
async fn a_level_that_is_tested_in_parts_keeps_the_survivors_of_each() {
    let lake = Lake::new();
    let file = parquet(&batch_of("SELECT 1 AS v").await);
    for p in 0..5000 {
        lake.put_bytes(&format!("t/p={p}/f"), file.clone()).await;
    }
    lake.create("t", "").await.unwrap();
    lake.store.take();
    let sql = "SELECT sum(v), sum(p) FROM t WHERE p % 1000 = 999";
    assert_eq!(lake.rows(sql).await, ["5|14995"]);
    assert_eq!(lake.store.take().partitions().len(), 5);

    lake.set("dpp.max_directories = 4999").await;
    assert_mentions(&lake.error(sql).await, &["dpp.max_directories"]);
}

#[tokio::test]
async fn too_many_directories_or_levels_are_refused() {
    let lake = Lake::shapes().await;
    lake.set("dpp.max_directories = 39").await;
    for sql in ["SELECT id FROM f", "SELECT id FROM f WHERE p = 1"] {
        assert_mentions(
            &lake.error(sql).await,
            &["spy://lake/f", "dpp.max_directories"],
        );
    }
    let levels: String = (0..70).map(|level| format!("k{level}=1/")).collect();
    lake.put(&format!("deep/{levels}f"), "SELECT 1 AS v").await;
    assert_mentions(
        &lake.create("deep", "").await.unwrap_err().to_string(),
        &["64 folders deep"],
    );
}

#[cfg(unix)]
#[tokio::test]
async fn symbolic_links_are_followed_and_loops_refused() {
    use std::os::unix::fs::symlink;

    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    for directory in ["elsewhere", "t/p=1"] {
        fs::create_dir_all(root.join(directory)).unwrap();
        fs::write(
            root.join(directory).join("f"),
            parquet(&batch_of("SELECT 1 AS v").await),
        )
        .unwrap();
    }
    symlink(root.join("elsewhere"), root.join("t/p=2")).unwrap();
    let lake = Lake::with(
        Arc::new(LocalFileSystem::new_with_prefix(root).unwrap()),
        |b| b,
    );
    lake.create("t", "").await.unwrap();
    assert_eq!(lake.rows("SELECT * FROM t").await, ["1|1", "1|2"]);

    symlink(root.join("t"), root.join("t/p=3")).unwrap();

    for sql in ["SELECT * FROM t", "SELECT * FROM t WHERE p = 3"] {
        assert_mentions(&lake.error(sql).await, &["spy://lake/t", "loop"]);
    }
    lake.rows("DROP TABLE t").await;
    assert_mentions(
        &lake.create("t", "").await.unwrap_err().to_string(),
        &["spy://lake/t", "loop"],
    );
}

#[tokio::test]
async fn an_empty_table_is_empty_and_a_missing_one_says_so() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().display();
    let lake = Lake::new();
    let create = |columns: &str, location: &str| {
        format!(
            "CREATE OR REPLACE EXTERNAL TABLE t {columns} STORED AS PARQUET LOCATION '{location}'"
        )
    };
    let declared = "(v INT, p INT) PARTITIONED BY (p)";
    lake.rows(&create(declared, &root.to_string())).await;
    assert_eq!(lake.rows("SELECT count(*), max(p) FROM t").await, ["0|∅"]);

    let missing = format!("{root}/missing/");
    lake.rows(&create(declared, &missing)).await;
    assert_mentions(
        &lake.error("SELECT * FROM t").await,
        &["missing", "does not exist"],
    );
    assert_mentions(
        &lake.error(&create("", &missing)).await,
        &["missing", "does not exist"],
    );
    assert_mentions(
        &lake.error(&create("", "spy://lake/gone/")).await,
        &["spy://lake/gone", "does not exist"],
    );

    let error = lake
        .error(&create("", "s4://key:hunter2@bucket/t/?token=hunter2"))
        .await;
    assert!(
        error.contains("s4://bucket/t") && !error.contains("hunter2"),
        "{error}"
    );
}

#[tokio::test]
async fn estimated_ranges_put_the_smaller_side_of_a_join_first() {
    let lake = Lake::new();
    lake.add(
        "t",
        batch_of("SELECT n AS v, n % 5 AS p FROM range(1000) a(n)").await,
        1,
    )
    .await;
    lake.add(
        "u",
        batch_of("SELECT n AS w, n % 5 AS q FROM range(300) a(n)").await,
        1,
    )
    .await;
    for (most, first) in [(10, "(v@"), (900, "(w@")] {
        let plan = lake
            .rows(&format!(
                "EXPLAIN SELECT 1 FROM t JOIN u ON v = w WHERE v < {most} "
            ))
            .await;
        assert_mentions(&plan.join("\n"), &[&format!("on=[{first}")]);
    }
}

#[tokio::test]
async fn an_option_cannot_make_a_wrong_layout_look_empty() {
    let lake = Lake::new();
    for path in ["t/p=1/f", "t/p=2/f", "t/p=2/run=old/f"] {
        lake.put(path, "SELECT 1 AS v").await;
    }
    for (levels, complaint) in [
        ("", "PARTITIONED BY"),
        ("PARTITIONED BY (run, p)", "'run=…'"),
    ] {
        let opened = lake
            .create(
                "t",
                &format!("{levels} OPTIONS ('dpp.skip_stray_files' 'true')"),
            )
            .await;
        assert_mentions(
            &opened.unwrap_err().to_string(),
            &["spy://lake/t/p=", complaint],
        );
    }
    lake.create("t", "PARTITIONED BY (p)").await.unwrap();
    assert_eq!(lake.rows("SELECT count(*) FROM t").await, ["3"]);
}

#[tokio::test]
async fn a_nested_value_that_the_inferred_type_would_alter_is_an_error() {
    let lake = Lake::new();
    for p in [1, 3, 4, 5] {
        lake.put(
            &format!("t/p={p}/f"),
            "SELECT [1] AS list, {'a': 1} AS wide, {'a': 1} AS cased",
        )
        .await;
    }
    lake.put(
        "t/p=2/f",
        "SELECT [1.75] AS list, {'a': 1.75} AS wide, {'A': 1} AS cased",
    )
    .await;
    lake.create("t", "").await.unwrap();
    for column in ["list", "wide", "cased"] {
        assert_mentions(
            &lake.error(&format!("SELECT {column} FROM t")).await,
            &["t/p=2/f", column],
        );
    }

    lake.rows("DROP TABLE t").await;
    lake.create("t", "(cased STRUCT<a BIGINT>)").await.unwrap();
    assert_mentions(
        &lake.error("SELECT cased FROM t").await,
        &["t/p=2/f", "\"A\""],
    );
    lake.rows("DROP TABLE t").await;
    lake.put("t/p=2/f", "SELECT {'A': 7, 'b': 1} AS cased")
        .await;
    lake.create("t", "(cased STRUCT<a BIGINT, \"A\" BIGINT>)")
        .await
        .unwrap();
    assert_eq!(
        lake.rows("SELECT sum(cased['a']), sum(cased['A']) FROM t")
            .await,
        ["4|7"]
    );
}

#[tokio::test]
async fn text_files_are_not_misread_in_silence() {
    let lake = Lake::new();
    let create = |columns: &str, format: &str, folder: &str| {
        format!(
            "CREATE OR REPLACE EXTERNAL TABLE t {columns} STORED AS {format} LOCATION '{ORIGIN}/{folder}/'"
        )
    };
    for (path, text) in [
        ("blank/p=1/f", "a,b\n1,\n"),
        ("shifted/p=1/f", "b,c\n2,3\n"),
        ("bare/p=1/f", "10,x\n11,y\n"),
        ("bare/p=2/f", "20,z\n21,w\n"),
        ("camel/p=1/f", r#"{"userId":1}"#),
        ("nested/p=1/f", r#"{"s":[{"A":1}]}"#),
        ("mixed/p=1/f", r#"{"id":1}"#),
        ("mixed/p=2/f", r#"{"ID":2}"#),
        ("replaced/p=1/f", "a,b\n1,2\n"),
        ("replaced/p=2/f", "a,c\n3,4\n"),
        ("times/p=1/f", "at\n2024-01-01T00:00:00\n"),
    ] {
        put(lake.store.as_ref(), path, text).await;
    }
    lake.rows(&create("", "CSV", "blank")).await;
    put(lake.store.as_ref(), "blank/p=2/f", "a,b\n2,5\n").await;
    assert_mentions(
        &lake.error("SELECT b FROM t").await,
        &["blank/p=2/f", "'b'"],
    );

    lake.rows(&create("(a INT, b INT)", "CSV", "shifted")).await;
    assert_eq!(lake.rows("SELECT * FROM t").await, ["∅|2|1"]);
    assert_mentions(
        &lake.error(&create("", "CSV", "bare")).await,
        &["bare/p=1/f", "format.has_header"],
    );
    assert_mentions(
        &lake.error(&create("(userId INT)", "JSON", "camel")).await,
        &["\"userId\""],
    );
    assert_mentions(
        &lake
            .error(&create("(s ARRAY<STRUCT<a INT>>)", "JSON", "nested"))
            .await,
        &["nested/p=1/f", "\"A\""],
    );
    for columns in ["", "(id INT)"] {
        assert_mentions(
            &lake.error(&create(columns, "JSON", "mixed")).await,
            &["mixed/p=2/f", "\"ID\""],
        );
    }
    lake.rows(&create("(id INT, \"ID\" INT)", "JSON", "mixed"))
        .await;
    assert_eq!(lake.rows("SELECT * FROM t").await, ["1|∅|1", "∅|2|2"]);

    lake.rows(&create("(a INT, b INT)", "CSV", "replaced"))
        .await;
    assert_eq!(lake.rows("SELECT * FROM t").await, ["1|2|1", "3|∅|2"]);

    lake.rows(&create("", "CSV", "times")).await;
    put(
        lake.store.as_ref(),
        "times/p=2/f",
        "at\n2024-01-01T00:00:00.789\n",
    )
    .await;
    assert_eq!(
        lake.rows("SELECT max(t.at) FROM t").await,
        ["2024-01-01T00:00:00.789"]
    );
}

#[tokio::test]
async fn a_renamed_csv_column_follows_its_header() {
    let lake = Lake::new();
    let store = lake.store.as_ref();
    let create = format!(
        "CREATE OR REPLACE EXTERNAL TABLE t (id INT, amount INT, note VARCHAR, p INT)
         STORED AS CSV PARTITIONED BY (p) LOCATION '{ORIGIN}/t/'"
    );
    lake.rows(&create).await;
    put(store, "t/p=1/f", "id,amt,note\n1,10,a\n").await;
    assert_mentions(
        &lake.error("SELECT * FROM t").await,
        &["t/p=1/f", "'amt'", "'amount'"],
    );

    put(store, "t/p=2/f", "id,amt,note,extra\n2,20,b,x\n").await;
    lake.rows(&create).await;
    put(store, "t/p=3/f", "id,amt,other\n3,30,c\n").await;
    put(store, "t/p=4/f", "amt,id,note\n40,4,d\n").await;
    assert_eq!(
        lake.rows("SELECT * FROM t").await,
        ["1|10|a|1", "2|20|b|2", "3|30|∅|3", "4|40|d|4"]
    );

    put(store, "bare/p=1/f", "1,a\n").await;
    lake.rows(&format!(
        "CREATE EXTERNAL TABLE bare (column_1 INT, name VARCHAR) STORED AS CSV
         LOCATION '{ORIGIN}/bare/' OPTIONS ('has_header' 'false')"
    ))
    .await;
    lake.rows("INSERT INTO bare VALUES (2, 'b', 2)").await;
    assert_eq!(lake.rows("SELECT * FROM bare").await, ["1|a|1", "2|b|2"]);
}

#[tokio::test]
async fn csv_headers_that_disagree_are_followed_or_refused() {
    let lake = Lake::new();
    let store = lake.store.as_ref();
    let create = |name: &str| {
        format!(
            "CREATE EXTERNAL TABLE {name} (id INT, amount INT) STORED AS CSV
             LOCATION '{ORIGIN}/{name}/'"
        )
    };
    put(store, "torn/p=1/f", "id,net\n1,10\n").await;
    put(store, "torn/p=2/f", "id,gross\n2,20\n").await;
    assert_mentions(
        &lake.error(&create("torn")).await,
        &["torn/p=", "'amount'", "'net'", "'gross'"],
    );

    put(store, "mixed/p=1/f", "key,amt\n1,10\n").await;
    put(store, "mixed/p=2/f", "id,amt\n2,20\n").await;
    lake.rows(&create("mixed")).await;
    assert_eq!(lake.rows("SELECT * FROM mixed").await, ["1|10|1", "2|20|2"]);

    put(store, "swapped/p=1/f", "x,y\n1,10\n").await;
    lake.rows(&create("swapped")).await;
    put(store, "swapped/p=2/f", "y,x\n20,2\n").await;
    lake.rows("INSERT INTO swapped VALUES (3, 30, 3)").await;
    assert_eq!(
        lake.rows("SELECT * FROM swapped").await,
        ["1|10|1", "2|20|2", "3|30|3"]
    );
}

#[tokio::test]
async fn a_scan_that_stops_early_still_fills_the_listing_cache() {
    let lake = Lake::new();
    let file = parquet(&batch_of("SELECT 1 AS v").await);
    for p in 0..1500 {
        put(lake.store.as_ref(), &format!("t/p={p}/f"), file.clone()).await;
    }
    lake.create("t", "").await.unwrap();
    lake.set("dpp.listing_cache_ttl = 3600").await;
    for sql in ["SELECT v FROM t LIMIT 1", "SELECT max(p) FROM t"] {
        lake.rows(sql).await;
        lake.store.take();
        lake.rows(sql).await;
        assert_eq!(lake.store.take().listings, [""; 0]);
    }
}

#[tokio::test]
async fn a_filter_that_rules_out_no_local_file_is_set_aside_until_it_does() {
    let folder = tempfile::tempdir().unwrap();
    let store = LocalFileSystem::new_with_prefix(folder.path()).unwrap();
    let rows = batch_of("SELECT p AS v, p FROM range(100, 200) a(p)").await;
    write_table(&store, "t", &rows, 1).await;
    let lake = Lake::new();
    lake.reference.register_batch("t", rows).unwrap();
    let location = folder.path().join("t");
    lake.rows(&format!(
        "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}/'",
        location.display()
    ))
    .await;
    lake.set("datafusion.execution.target_partitions = 1").await;
    lake.set("dpp.read_concurrency = 1").await;
    // The filter returns at the 49th file. One that the scan applies itself is never set aside.
    for (pushdown, scanned) in [(false, 48), (true, 44)] {
        lake.set(&format!(
            "datafusion.execution.parquet.pushdown_filters = {pushdown}"
        ))
        .await;
        let (_, mut plan) = lake.check("SELECT v FROM t WHERE v < 144").await;
        while let [child] = plan.children()[..] {
            plan = Arc::clone(child);
        }
        assert_eq!(plan.metrics().unwrap().output_rows(), Some(scanned));
    }
}
