//! Path templates.

use crate::support::files::{batch_of, parquet};
use crate::support::{Lake, assert_mentions, resolving_lake};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

fn clauses(columns: &str, template: &str) -> String {
    format!("{columns} STORED AS PARQUET OPTIONS ('dpp.path_template' '{template}')")
}

async fn fill(lake: &Lake, directories: impl IntoIterator<Item = impl AsRef<str>>) {
    let file = parquet(&batch_of("SELECT 1 AS v").await);
    for directory in directories {
        lake.put_bytes(&format!("t/{}/f", directory.as_ref()), file.clone())
            .await;
    }
}

#[tokio::test]
async fn each_placeholder_is_read_and_written_in_its_one_spelling() {
    for (columns, template, directory, row) in [
        (
            "",
            "{account}/{day:%Y/%m/%d}/{hour:02}",
            "acme/2024/03/05/09",
            "'acme', DATE '2024-03-05', 9",
        ),
        (
            "",
            "logs/ds={ds:%Y%m%d}/{n}",
            "logs/ds=20240305/-7",
            "DATE '2024-03-05', -7",
        ),
        (
            "",
            "{t:%Y-%m-%d/%H%M}",
            "2024-03-05/0930",
            "TIMESTAMP '2024-03-05 09:30:00'",
        ),
        ("", "{y:04}{m:02}-{name}", "202403-a-b", "2024, 3, 'a-b'"),
        ("", "{d:%-d/%-m/%Y}", "5/3/2024", "DATE '2024-03-05'"),
        (
            "(v BIGINT, ds INT, h VARCHAR)",
            "{ds:%Y%m%d}/{h:02}",
            "20240305/09",
            "20240305, '09'",
        ),
        (
            "(v BIGINT, a VARCHAR, b VARCHAR)",
            "{a}/{b}",
            "%5Fx/a%2Fb",
            "'_x', 'a/b'",
        ),
        (
            "(v BIGINT, n INT, d DATE)",
            "{n}/{d:%Y/%m}",
            &format!("{NULL}/{NULL}/{NULL}"),
            "NULL, NULL",
        ),
    ] {
        let lake = Lake::new();
        fill(&lake, [directory]).await;
        let expected = lake.rows(&format!("VALUES (1, {row})")).await;
        let rows = lake
            .read("t/", &clauses(columns, template), "SELECT * FROM t")
            .await;
        assert_eq!(rows.unwrap(), expected, "{template}");

        lake.rows(&format!("INSERT INTO t VALUES (2, {row})")).await;
        assert_eq!(
            lake.folders().await,
            [format!("t/{directory}"), format!("t/{directory}")]
        );
    }
}

#[tokio::test]
async fn a_date_over_several_levels_is_pruned_at_each() {
    for lake in [Lake::new(), resolving_lake()] {
        let days = (2022..2025)
            .flat_map(|y| (1..13).flat_map(move |m| [1, 15].map(|d| format!("{y}/{m:02}/{d:02}"))));
        fill(&lake, days.chain([[NULL; 3].join("/")])).await;
        lake.open("t/", &clauses("", "{day:%Y/%m/%d}"))
            .await
            .unwrap();
        let listings = async |from: &str, count: &str| {
            lake.store.take();
            assert_eq!(
                lake.rows(&format!("SELECT count(v) FROM {from}")).await,
                [count],
                "{from}"
            );
            let mut listings = lake.store.take().listings;
            listings.sort();
            listings
        };
        let turn = listings("t WHERE day BETWEEN '2023-12-10' AND '2024-01-10'", "2").await;
        assert_eq!(
            turn,
            [
                "t",
                "t/2023",
                "t/2023/12",
                "t/2023/12/15",
                "t/2024",
                "t/2024/01",
                "t/2024/01/01"
            ]
        );
        let keys = "(VALUES (DATE '2022-03-15'), (DATE '2024-07-01'), (DATE '2024-07-02')) k(k)";
        let named = listings(&format!("t JOIN {keys} ON day = k"), "2").await;
        assert_eq!(named, ["t/2022/03/15", "t/2024/07/01", "t/2024/07/02"]);
        assert_eq!(listings("t WHERE day IS NULL", "1").await.len(), 1);
        assert_eq!(
            listings("t WHERE date_part('month', day) = 2", "6")
                .await
                .len(),
            10
        );
        assert_mentions(
            &lake.rows("EXPLAIN SELECT v FROM t").await.concat(),
            &["path_template=[{day:%Y/%m/%d}]"],
        );
    }
}

#[tokio::test]
async fn keys_name_their_directories_unless_writers_spell_them_in_several_ways() {
    let lake = Lake::new();
    fill(
        &lake,
        (0..2500)
            .map(|n| format!("id=a{n}"))
            .chain(["id=x y", "id=x%20y", "id=%4EULL"].map(String::from)),
    )
    .await;
    lake.open("t/", &clauses("", "id={id}")).await.unwrap();
    // The first page, and the one where the markers of table formats would be.
    assert!(lake.store.take().listed_files.len() < 2100);
    let keys = |keys: &str| format!("SELECT count(v) FROM t JOIN ({keys}) k(k) ON id = k");
    for (sql, count, lists_root) in [
        (
            keys("VALUES ('a7'), ('a2400'), ('gone'), ('a:b'), (NULL)"),
            "2",
            true,
        ),
        (
            keys("VALUES ('a7'), ('a2400'), ('gone'), ('..'), (NULL)"),
            "2",
            false,
        ),
        (
            "SELECT count(v) FROM t WHERE id IN ('a1', 'a2') OR id IS NULL".to_owned(),
            "2",
            false,
        ),
        (keys("VALUES ('a7'), ('x y')"), "3", true),
        (keys("VALUES ('NULL')"), "1", true),
        (
            keys("SELECT 'a' || CAST(value AS VARCHAR) FROM range(2000)"),
            "2000",
            true,
        ),
    ] {
        assert_eq!(lake.rows(&sql).await, [count], "{sql}");
        assert_eq!(
            lake.store.take().listings.contains(&"t".to_owned()),
            lists_root,
            "{sql}"
        );
    }
}

#[tokio::test]
async fn what_does_not_fit_is_an_error_that_says_so() {
    for stray in ["2024/3/05", "2024/02/30", "2024/03", "old/03/05"] {
        let lake = Lake::new();
        fill(&lake, ["2024/03/05", stray]).await;
        for sql in [
            "SELECT v FROM t",
            "SELECT v FROM t WHERE day > '2024-01-01'",
        ] {
            let error = lake
                .read("t/", &clauses("", "{day:%Y/%m/%d}"), sql)
                .await
                .unwrap_err();
            assert_mentions(
                &error,
                &["spy://lake/t/", "dpp.path_template", "dpp.skip_stray_files"],
            );
        }
    }
    let lake = Lake::new();
    fill(&lake, ["a/09", "%61/09", "b/9"]).await;
    lake.open("t/", &clauses("", "{name}/{hour:02}"))
        .await
        .unwrap();
    assert_mentions(
        &lake.error("SELECT v FROM t WHERE name < 'b'").await,
        &["t/%61/09/f", "which is 'a'"],
    );
    for (template, cause) in [
        ("{a", "not closed"),
        ("{a}/{A}", "twice"),
        ("{a}//{b}", "empty"),
        ("{a}-{b}", "two ways"),
        ("{d:%m/%d}", "%Y"),
        ("{d:%Y/%q}", "%Y"),
        ("*/{a}", "fixed text"),
    ] {
        let error = lake.open("t/", &clauses("", template)).await.unwrap_err();
        assert_mentions(&error.to_string(), &["dpp.path_template", cause]);
    }
    lake.open("new/", &clauses("(v INT, month DATE)", "{month:%Y/%m}"))
        .await
        .unwrap();
    assert_mentions(
        &lake
            .error("INSERT INTO t VALUES (1, DATE '2024-03-05')")
            .await,
        &["2024-03-05", "'month'"],
    );
}

#[tokio::test]
async fn bare_directories_without_a_template_are_read_whole_or_ask_for_one() {
    let lake = Lake::new();
    fill(&lake, ["2024/03", "2024/04"]).await;
    for columns in ["", "(v BIGINT)"] {
        let rows = lake
            .read(
                "t/",
                &format!("{columns} STORED AS PARQUET"),
                "SELECT count(*) FROM t",
            )
            .await;
        assert_eq!(rows.unwrap(), ["2"]);
    }
    let declared = lake
        .open(
            "t/",
            "(v BIGINT, y INT, m INT) STORED AS PARQUET PARTITIONED BY (y, m)",
        )
        .await;
    assert_mentions(&declared.unwrap_err().to_string(), &["dpp.path_template"]);
}

#[tokio::test]
async fn a_named_directory_gives_the_rows_that_a_listing_would() {
    for (columns, template, directories, filter, count) in [
        (
            "",
            "{a:02}{b}",
            &["1015"][..],
            "a IN (10, 101) AND b IN (15, 5)",
            "1",
        ),
        ("", "{p}", &["1", "NULL", NULL], "p IS NULL", "2"),
        (
            "(v BIGINT, h TIMESTAMPTZ)",
            "{h:%Y/%m/%d/%H}",
            &["2024/11/03/00", "2024/11/03/01"],
            "h = '2024-11-03T05:00:00Z'",
            "1",
        ),
    ] {
        let lake = Lake::new();
        lake.set("datafusion.execution.time_zone = 'America/New_York'")
            .await;
        fill(&lake, directories).await;
        lake.open("t/", &clauses(columns, template)).await.unwrap();
        assert_eq!(
            lake.rows("SELECT count(v) FROM t").await,
            [directories.len().to_string()]
        );
        assert_eq!(
            lake.rows(&format!("SELECT count(v) FROM t WHERE {filter}"))
                .await,
            [count],
            "{template}"
        );
    }
}

#[tokio::test]
async fn on_a_disk_a_key_may_be_a_file_s_name_and_a_narrow_level_is_seen_whole() {
    let (lake, folder) = (Lake::new(), tempfile::tempdir().unwrap());
    let file = parquet(&batch_of("SELECT 1 AS v").await);
    for (tenant, files) in [("10", 1001), ("11", 1001), ("zeta", 1)] {
        let directory = folder.path().join(tenant).join("2024");
        std::fs::create_dir_all(&directory).unwrap();
        (0..files).for_each(|n| std::fs::write(directory.join(n.to_string()), &file).unwrap());
    }
    std::fs::write(folder.path().join("README.md"), "notes").unwrap();
    let (clauses, location) = (clauses("", "{tenant}/{year:04}"), folder.path().display());
    lake.rows(&format!(
        "CREATE EXTERNAL TABLE t {clauses} LOCATION '{location}'"
    ))
    .await;
    let sql = "SELECT count(v) FROM t WHERE tenant IN ('zeta', 'README.md') AND year = 2024";
    assert_eq!(lake.rows(sql).await, ["1"]);
}
