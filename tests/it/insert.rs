//! `INSERT INTO`.

use futures::TryStreamExt;
use object_store::ObjectStore;

use crate::support::files::put;
use crate::support::spy::Faults;
use crate::support::{Lake, ORIGIN, assert_mentions};

async fn files(lake: &Lake) -> Vec<String> {
    let paths = lake
        .store
        .list(None)
        .map_ok(|object| object.location.to_string());
    let mut paths: Vec<_> = paths.try_collect().await.unwrap();
    paths.sort();
    paths
}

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
    let files = files(&lake).await;
    let folders: Vec<_> = files
        .iter()
        .map(|file| file.split_once("/part-").unwrap().0)
        .collect();
    assert_eq!(
        folders,
        [
            "t/n=-1/s=a%2Fb%3A%205%25é",
            "t/n=0/s=%20",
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
    let before = files(&lake).await;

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
        assert_eq!(files(&lake).await, before);
    }
    assert_mentions(
        &lake.error("INSERT OVERWRITE t VALUES (3, 3)").await,
        &["only INSERT INTO"],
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
    assert!(files(&lake).await[1].starts_with("t/Year=2/"));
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
    assert_eq!(files(&lake).await, ["renamed/p=a/f"]);
    assert_eq!(lake.rows("SELECT * FROM renamed").await, ["1|x|a"]);
}
