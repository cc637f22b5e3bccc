//! What a write does not name stays as it was stored.

use std::io::{Read, Write};

use datafusion::prelude::SessionContext;
use datafusion_dpp::SessionContextExt;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use object_store::ObjectStoreExt;

use crate::support::{Lake, ORIGIN, assert_mentions, rows};

async fn lake_of(name: &str, content: &[u8]) -> Lake {
    let lake = Lake::new();
    lake.put_bytes(&format!("t/{name}"), content).await;
    lake.ctx.register_lake(ORIGIN).await.unwrap();
    lake
}

async fn contents(lake: &Lake) -> Vec<Vec<u8>> {
    let mut all = vec![];
    for path in lake.files().await {
        all.push(
            lake.store
                .get(&path.into())
                .await
                .unwrap()
                .bytes()
                .await
                .unwrap()
                .to_vec(),
        );
    }
    all.sort();
    all
}

#[tokio::test]
async fn a_delete_takes_only_its_records_out_of_a_text_file() {
    for (name, before, record, after) in [
        (
            "a.csv",
            "id,ver,at\n1,1.10,2024-03-01T10:00:00+02:00\n",
            "2,1.1,\n",
            "3,12E3,\n",
        ),
        (
            "a.csv",
            "\u{feff}id;s\r\n1;\"\"\r\n;\r\n4;x\r\n",
            "2;\"two\r\nlines\"\r\n",
            "3;\"c\"\r\n",
        ),
        ("a.csv", "Sales of March\n\nid,s\n", "2,a\n", "1,b\n3,c\n"),
        ("a.csv", "sep=|\nid|s\n1|a\n3|c\n", "2|b", ""),
        ("a.csv", "id, s\n1, \"a\"\n", "2, b\n", "3, c\n"),
        (
            "a.json",
            "{\"id\": 1, \"x\": 1.10, \"y\": null}\r\n",
            "{\"id\": 2}\r\n",
            "{ \"x\": 1e2, \"id\": 3 }",
        ),
        (
            "a.json",
            "[\n{\"id\":1},\n",
            "{\"id\":2},\n",
            "{\"id\":3}\n]\n",
        ),
    ] {
        let lake = lake_of(name, [before, record, after].concat().as_bytes()).await;
        let spared = lake.rows("SELECT * FROM t WHERE id <> 2").await;
        assert_eq!(lake.rows("DELETE FROM t WHERE id = 2").await, ["1"]);
        let stored = String::from_utf8(contents(&lake).await.concat()).unwrap();
        assert_eq!(stored, [before, after].concat());
        assert_eq!(lake.rows("SELECT * FROM t").await, spared);
    }
}

#[tokio::test]
async fn a_compressed_file_stays_so() {
    let mut packed = GzEncoder::new(vec![], Default::default());
    packed.write_all(b"id\n1\n2\n").unwrap();
    let lake = lake_of("a.csv.gz", &packed.finish().unwrap()).await;
    lake.rows("DELETE FROM t WHERE id = 2").await;
    let mut text = String::new();
    GzDecoder::new(&contents(&lake).await[0][..])
        .read_to_string(&mut text)
        .unwrap();
    assert_eq!(text, "id\n1\n");
    assert!(lake.files().await[0].ends_with(".csv.gz"));
}

#[tokio::test]
async fn a_compaction_and_an_update_keep_the_spelling_of_cells() {
    const FILE: &str = "id;ver;note\n1;1.10;\"\"\n2;12E3;\n3;5;x\n";
    for (sql, expected) in [
        (
            "INSERT OVERWRITE t SELECT * FROM t WHERE note IS NULL ORDER BY id",
            "id;ver;note\n1;1.10;\"\"\n2;12E3;\n",
        ),
        (
            "UPDATE t SET id = id + 3",
            "id;ver;note\n4;1.10;\"\"\n5;12E3;\n6;5;x\n",
        ),
    ] {
        let lake = lake_of("a.csv", FILE.as_bytes()).await;
        lake.rows(sql).await;
        assert_eq!(
            String::from_utf8(contents(&lake).await.concat()).unwrap(),
            expected
        );
    }
    let lake = lake_of("a.csv", FILE.as_bytes()).await;
    assert_mentions(
        &lake
            .error("INSERT OVERWRITE t SELECT DISTINCT * FROM t")
            .await,
        &["a.csv", "would change"],
    );
}

#[cfg(unix)]
#[tokio::test]
async fn rows_of_a_private_file_stay_private() {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;
    for (sql, modes) in [
        ("DELETE FROM t WHERE id % 2 = 0", &[0o600, 0o664][..]),
        ("UPDATE t SET id = 0 WHERE id = 2", &[0o600, 0o600, 0o664]),
        ("INSERT OVERWRITE t SELECT * FROM t", &[0o600]),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let table = folder.path().join("t");
        fs::create_dir(&table).unwrap();
        for (name, text, mode) in [
            ("a.csv", "id\n1\n2\n", 0o600),
            ("b.csv", "id\n3\n4\n", 0o664),
        ] {
            fs::write(table.join(name), text).unwrap();
            fs::set_permissions(table.join(name), fs::Permissions::from_mode(mode)).unwrap();
        }
        let ctx = SessionContext::new().with_dynamic_partition_pruning();
        ctx.register_lake(folder.path().to_str().unwrap())
            .await
            .unwrap();
        rows(&ctx, sql).await;
        let files = fs::read_dir(&table)
            .unwrap()
            .map(|file| file.unwrap().metadata().unwrap());
        let mut found = Vec::from_iter(
            files
                .filter(|file| file.is_file())
                .map(|file| file.permissions().mode() & 0o777),
        );
        found.sort();
        assert_eq!(found, modes, "{sql}");
    }
}

#[tokio::test]
async fn an_update_keeps_the_digits_of_a_value_that_it_passes_on() {
    let lake = lake_of("a.csv", b"id,v\n1,0.1234567890123456789\n2,\n").await;
    lake.rows("UPDATE t SET v = coalesce(v, 0.5)").await;
    assert_eq!(
        contents(&lake).await,
        [b"id,v\n1,0.1234567890123456789\n2,0.5\n"]
    );
}

#[tokio::test]
async fn an_update_takes_files_with_and_without_nulls() {
    let lake = Lake::new();
    for p in 0..12 {
        let row = format!("id,n\n{p},{}\n", if p % 2 == 0 { "5" } else { "" });
        lake.put_bytes(&format!("t/p={p}/a.csv"), row.as_bytes())
            .await;
    }
    lake.ctx.register_lake(ORIGIN).await.unwrap();
    for _ in 0..4 {
        lake.rows("UPDATE t SET id = id + 1").await;
    }
    assert_eq!(lake.rows("SELECT min(id), count(n) FROM t").await, ["4|6"]);
}
