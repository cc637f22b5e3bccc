//! Tables that earlier releases wrote, by `format-1.sql` and `format_2.py`.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use datafusion::prelude::SessionContext;
use datafusion_dpp::{PartitionedListingTable, SessionContextExt};

use crate::support::rows;

const ARCHIVE: &[u8] = include_bytes!("../../../data/fixtures/format-1.tar.gz");
const COLUMNS: &str = "(id BIGINT, note VARCHAR, price DOUBLE, n BIGINT, city VARCHAR, day DATE)
    PARTITIONED BY (n, city, day)";
const ROWS: [&str; 7] = [
    "1|plain|1.5|0|New York|2024-03-01",
    "2| spaced |-0.25|-7|São Paulo|2024-03-01",
    "3|a,b;\"c\"|1e300|9|a/b: 5%=|1999-12-31",
    "4|1,5|∅|9|NULL|∅",
    "5|Total|0.1|∅|__HIVE_DEFAULT_PARTITION__|2024-03-02",
    "6|31/01/2024|2.0|10| |2024-03-02",
    "∅|∅|∅|∅|∅|∅",
];

#[tokio::test]
async fn format_1_reads_whole() {
    let folder = tempfile::tempdir().unwrap();
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(ARCHIVE));
    archive.unpack(&folder).unwrap();
    let ctx = SessionContext::new().with_dynamic_partition_pruning();
    let read = async |name: &str, clauses: &str| {
        let location = folder.path().join(name);
        let location = location.display();
        let create = format!("CREATE OR REPLACE EXTERNAL TABLE t {clauses} LOCATION '{location}/'");
        rows(&ctx, &create).await;
        rows(&ctx, "SELECT * FROM t").await
    };

    for (name, format) in [
        ("parquet", "PARQUET"),
        ("csv", "CSV"),
        ("csv_gzip", "CSV OPTIONS ('compression' 'gzip')"),
        ("json", "JSON"),
    ] {
        let declared = format!("{COLUMNS} STORED AS {format}");
        assert_eq!(read(name, &declared).await, ROWS, "{name}");

        let location = folder.path().join(name).display().to_string();
        let inferred = PartitionedListingTable::open(&ctx.state(), location).await;
        ctx.register_table(name, std::sync::Arc::new(inferred.unwrap()))
            .unwrap();
        let sql = format!("SELECT id, note, price, n, city, day FROM {name}");
        assert_eq!(rows(&ctx, &sql).await, ROWS, "{name}, inferred");
    }

    let keys = "(id BIGINT, ok BOOLEAN, rate DECIMAL(9, 3), share DOUBLE, at TIMESTAMP)
        STORED AS PARQUET PARTITIONED BY (ok, rate, share, at)";
    assert_eq!(
        read("keys", keys).await,
        [
            "1|true|1.250|-0.5|2024-03-01T17:30:00.250",
            "2|false|0.000|1e-7|1969-12-31T23:59:59",
            "3|∅|∅|∅|∅"
        ]
    );
    let ending = "STORED AS PARQUET OPTIONS ('dpp.file_extension' '.tmp')";
    assert_eq!(read("ending", ending).await, ["1|1", "2|2"]);
}

fn unpack_format_2(folder: &Path) {
    let packed: &[u8] = include_bytes!("../../../data/fixtures/format-2.tar.gz");
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(packed))
        .entries()
        .unwrap()
    {
        let mut entry = entry.unwrap();
        let mut headers = entry.pax_extensions().unwrap().unwrap().map(Result::unwrap);
        let nanos = headers
            .find(|header| header.key() == Ok("dpp.nanos"))
            .unwrap();
        let time = UNIX_EPOCH + Duration::from_nanos(nanos.value().unwrap().parse().unwrap());
        entry.unpack_in(folder).unwrap();
        File::open(folder.join(entry.path().unwrap()))
            .unwrap()
            .set_modified(time)
            .unwrap();
    }
}

#[tokio::test]
async fn format_2_reads_whole_and_its_killed_writes_are_ended_rightly() {
    let folder = tempfile::tempdir().unwrap();
    unpack_format_2(folder.path());
    let (first, last) = (
        ["1|a,b|1", "2|∅|1", "3|c|2", "4|d|2"],
        ["4|d|2", "5|e|1", "6|f|3"],
    );
    for (name, expected) in [
        ("parquet", &last[..]),
        ("csv", &last),
        ("json", &last),
        ("insert_before", &first),
        ("overwrite_before", &first),
        ("delete_before", &first),
        ("insert_after", &[&first, &last[1..]].concat()),
        ("overwrite_after", &[&first[2..3], &last].concat()),
        ("delete_after", &[first[0], first[3]]),
    ] {
        let (ctx, location) = (
            SessionContext::new().with_dynamic_partition_pruning(),
            folder.path().join(name),
        );
        let table = PartitionedListingTable::open(&ctx.state(), location.to_str().unwrap()).await;
        ctx.register_table("t", std::sync::Arc::new(table.unwrap()))
            .unwrap();
        assert_eq!(rows(&ctx, "SELECT * FROM t").await, expected, "{name}");

        // After the next write, an engine that knows no manifests has the same rows.
        rows(&ctx, "INSERT INTO t VALUES (9, 'z', 9)").await;
        let expected = [expected, &["9|z|9"]].concat();
        assert_eq!(rows(&ctx, "SELECT * FROM t").await, expected, "{name}");
        if name.contains('_') {
            let (stock, at) = (SessionContext::new(), location.display());
            rows(
                &stock,
                &format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{at}/'"),
            )
            .await;
            assert_eq!(rows(&stock, "SELECT * FROM t").await, expected, "{name}");
        }
    }
}
