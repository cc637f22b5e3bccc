//! `INSERT INTO`.

use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use object_store::memory::InMemory;

use crate::support::files::{batch_of, put};
use crate::support::spy::Faults;
use crate::support::{Lake, ORIGIN, assert_mentions};

#[tokio::test]
async fn keys_are_written_as_hive_spells_them() {
    let lake = Lake::new();
    lake.create("t", "(v INT, n INT, s VARCHAR) PARTITIONED BY (n, s)")
        .await
        .unwrap();
    let inserted = lake
        .rows(
            "INSERT INTO t VALUES (1, NULL, NULL), (2, 0, ' '), (3, -1, 'a/b: 5%é'), (4, 0, 'NULL')",
        )
        .await;
    assert_eq!(inserted, ["4"]);
    let folders = lake.folders().await;
    assert_eq!(
        folders,
        [
            "t/n=-1/s=a%2Fb%3A 5%25é",
            "t/n=0/s= ",
            "t/n=0/s=%4EULL",
            "t/n=__HIVE_DEFAULT_PARTITION__/s=__HIVE_DEFAULT_PARTITION__",
        ]
    );
    assert_eq!(
        lake.rows("SELECT * FROM t").await,
        ["1|∅|∅", "2|0| ", "3|-1|a/b: 5%é", "4|0|NULL"]
    );
}

#[tokio::test]
async fn each_format_reads_back_what_was_inserted() {
    let lake = Lake::new();
    lake.set("dpp.listing_cache_ttl = 3600").await;
    lake.set("datafusion.execution.batch_size = 10").await;
    lake.set("datafusion.execution.soft_max_rows_per_output_file = 5")
        .await;
    for (name, format, options) in [
        ("a", "PARQUET", ""),
        ("b", "CSV", ""),
        ("c", "JSON", ""),
        ("d", "CSV", "OPTIONS ('compression' 'gzip')"),
    ] {
        lake.rows(&format!(
            "CREATE EXTERNAL TABLE {name} (v BIGINT, p BIGINT) STORED AS {format} PARTITIONED BY (p)
             LOCATION '{ORIGIN}/{name}' {options}"
        ))
        .await;
        let totals = format!("SELECT count(*), sum(v), sum(p) FROM {name}");
        lake.rows(&format!(
            "INSERT INTO {name} SELECT n, n % 20 FROM range(200) a(n)"
        ))
        .await;
        assert_eq!(lake.rows(&totals).await, ["200|19900|1900"]);
        lake.rows(&format!("INSERT INTO {name} SELECT * FROM {name}"))
            .await;
        assert_eq!(lake.rows(&totals).await, ["400|39800|3800"]);
    }
}

#[tokio::test]
async fn a_failed_insert_leaves_the_table_as_it_was() {
    let lake = Lake::new();
    lake.create("t", "(v BIGINT, p BIGINT) PARTITIONED BY (p)")
        .await
        .unwrap();
    lake.rows("INSERT INTO t VALUES (1, 1), (2, 2)").await;
    lake.set("datafusion.execution.batch_size = 2").await;
    let before = lake.files().await;

    let none = Faults::default();
    for (faults, value, cause) in [
        (none, "100 / (n - 30)", "Divide by zero"),
        (
            Faults {
                writing: Some("p=2/"),
                ..none
            },
            "n",
            "injected fault",
        ),
        (
            Faults {
                renaming: Some("p=2/"),
                ..none
            },
            "n",
            "injected fault",
        ),
    ] {
        *lake.store.faults.lock() = faults;
        let error = lake
            .error(&format!(
                "INSERT INTO t SELECT {value}, n % 4 FROM range(40) a(n)"
            ))
            .await;
        assert_mentions(&error, &["spy://lake/t", cause]);
        assert_eq!(lake.files().await, before);
    }
    assert_mentions(
        &lake.error("REPLACE INTO t VALUES (3, 3)").await,
        &["INSERT OVERWRITE"],
    );
    assert_eq!(lake.rows("SELECT * FROM t").await, ["1|1", "2|2"]);
}

#[tokio::test]
async fn new_directories_spell_the_key_as_the_old_ones_do() {
    let lake = Lake::new();
    lake.put("t/Year=1/f", "SELECT 1 AS v").await;
    lake.create("t", "(v BIGINT, year INT) PARTITIONED BY (year)")
        .await
        .unwrap();
    lake.rows("INSERT INTO t VALUES (2, 2)").await;
    assert!(lake.files().await[1].starts_with("t/Year=2/"));
}

#[tokio::test]
async fn what_would_not_read_back_is_refused() {
    let lake = Lake::new();
    put(lake.store.as_ref(), "renamed/p=a/f", "v,Full Name\n1,x\n").await;
    for (name, format, options, key, cause) in [
        ("blank", "PARQUET", "", "", "NULLIF(p, '')"),
        (
            "ended",
            "CSV",
            "OPTIONS ('terminator' ';')",
            "a",
            "format.terminator",
        ),
        (
            "arrays",
            "JSON",
            "OPTIONS ('newline_delimited' 'false')",
            "a",
            "format.newline_delimited",
        ),
        ("renamed", "CSV", "", "a", "headers"),
    ] {
        lake.rows(&format!(
            "CREATE EXTERNAL TABLE {name} (v INT, name VARCHAR, p VARCHAR) STORED AS {format}
             PARTITIONED BY (p) LOCATION '{ORIGIN}/{name}/' {options}"
        ))
        .await;
        let insert = format!("INSERT INTO {name} VALUES (2, 'y', '{key}')");
        assert_mentions(&lake.error(&insert).await, &[name, cause]);
    }
    assert_eq!(lake.files().await, ["renamed/p=a/f"]);
    assert_eq!(lake.rows("SELECT * FROM renamed").await, ["1|x|a"]);
}

#[tokio::test]
async fn rows_join_the_directory_that_their_value_has() {
    let lake = Lake::new();
    let existing = [
        "t/h=09/s=New York",
        "t/h=09/s=New%20York",
        "t/h=9/s=S%C3%A3o",
    ];
    for folder in existing {
        lake.put(&format!("{folder}/f"), "SELECT 1 AS v").await;
    }
    lake.create("t", "(v BIGINT, h INT, s VARCHAR) PARTITIONED BY (h, s)")
        .await
        .unwrap();
    lake.rows("INSERT INTO t VALUES (2, 9, 'New York'), (3, 9, 'São'), (4, 9, 'new')")
        .await;
    let mut written = lake.files().await;
    written.retain(|file| !file.ends_with("/f"));
    let folders = Vec::from_iter(written.iter().map(|file| file.rsplit_once('/').unwrap().0));
    assert_eq!(folders, [existing[0], "t/h=09/s=new", existing[2]]);
    assert_eq!(
        lake.rows("SELECT count(*), sum(v) FROM t WHERE h = 9")
            .await,
        ["6|12"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn two_inserts_at_once_both_keep_their_rows() {
    let lake = Lake::new();
    lake.create("t", "(v BIGINT, p BIGINT) PARTITIONED BY (p)")
        .await
        .unwrap();
    let insert = "INSERT INTO t SELECT n, n % 20 FROM range(100) a(n)";
    tokio::join!(lake.rows(insert), lake.rows(insert));
    assert_eq!(
        lake.rows("SELECT count(*), sum(v) FROM t").await,
        ["200|9900"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_outgrow_the_pool_spill_into_one_file_a_partition() {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(8 << 20, 1.0)
        .build_arc()
        .unwrap();
    let lake = Lake::with(Arc::new(InMemory::new()), |builder| {
        builder.with_runtime_env(runtime)
    });
    lake.set("datafusion.execution.batch_size = 256").await;
    lake.create("t", "(v BIGINT, text VARCHAR, p BIGINT) PARTITIONED BY (p)")
        .await
        .unwrap();
    lake.rows("INSERT INTO t SELECT n, repeat('x', 500) || n, n % 50 FROM range(30000) a(n)")
        .await;
    assert_eq!(lake.files().await.len(), 50);
    assert_eq!(lake.ctx.runtime_env().memory_pool.reserved(), 0);
    assert_eq!(
        lake.rows("SELECT count(*), sum(v) FROM t WHERE v % 50 = p")
            .await,
        ["30000|449985000"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn wide_rows_and_slices_of_one_large_batch_fit_the_pool() {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(8 << 20, 1.0)
        .build_arc()
        .unwrap();
    let lake = Lake::with(Arc::new(InMemory::new()), |builder| {
        builder.with_runtime_env(runtime)
    });
    let rows = batch_of(
        "SELECT arrow_cast(repeat('x', 4000) || n, 'Utf8View') AS text, n % 20 AS p FROM range(4000) a(n)",
    );
    lake.ctx.register_batch("wide", rows.await).unwrap();
    lake.create("t", "(text VARCHAR, p BIGINT) PARTITIONED BY (p)")
        .await
        .unwrap();
    assert_eq!(
        lake.rows("INSERT INTO t SELECT * FROM wide").await,
        ["4000"]
    );
    assert_eq!(lake.files().await.len(), 20);
}
