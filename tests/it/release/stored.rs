//! Tables that the release's `INSERT` wrote, from `format-1.sql`.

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
