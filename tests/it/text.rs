//! CSV and JSON as people save them, and values that sampling missed.

use std::io::Write;

use datafusion::datasource::file_format::file_compression_type::FileCompressionType as Compression;
use futures::{StreamExt, TryStreamExt};

use crate::support::{Lake, assert_mentions, resolving_lake};

const CSV: &str =
    "name,qty,price,day\nbolt,3,2.75,2024-03-01\n\"nut, M4\",4000,1234.5,2024-03-12\n";
const JSON: &str = "{\"name\":\"bolt\",\"qty\":3,\"price\":2.75,\"day\":\"2024-03-01\"}\n\
    {\"name\":\"nut, M4\",\"qty\":4000,\"price\":1234.5,\"day\":\"2024-03-12\"}\n";
const ROWS: [&str; 2] = ["bolt|3|2.75|2024-03-01", "nut, M4|4000|1234.5|2024-03-12"];
const QUERY: &str = "SELECT name, qty, price, day FROM t WHERE p = 2";

/// The outcomes with `bytes` as the only file, as a sample among clean ones, and as no sample.
async fn outcomes(format: &str, bytes: &[u8]) -> Vec<Result<Vec<String>, String>> {
    let mut outcomes = vec![];
    for clean in [&[][..], &[1, 3], &[1, 3, 4, 5]] {
        let lake = Lake::new();
        for p in clean {
            lake.put_bytes(
                &format!("t/p={p}/f.{format}"),
                if format == "csv" { CSV } else { JSON },
            )
            .await;
        }
        lake.put_bytes(&format!("t/p=2/f.{format}"), bytes).await;
        outcomes.push(lake.read("t/", &format!("STORED AS {format}"), QUERY).await);
    }
    outcomes
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn separated(separator: &str) -> String {
    CSV.replace(", ", "\0")
        .replace(',', separator)
        .replace('\0', ", ")
}

#[tokio::test]
async fn other_ways_to_save_a_file_give_the_clean_result() {
    let csv = [
        separated(";"),
        separated("\t").replace('"', ""),
        separated("|"),
        separated(", "),
        format!("sep=;\r\n{}", separated(";")),
        format!("\u{feff}{}", separated(";")),
        CSV.replace('\n', "\r\n"),
        CSV.replace('\n', "\r"),
        CSV.replace('\n', ",\n"),
        CSV.replace('\n', "\n\n  \n,,,\n"),
        CSV.replace("name,qty", "name ,qty ")
            .replace(",3,", ", 3 ,"),
        format!("\n,,,\n{}", CSV.trim_end()),
        format!("Stock on hand\n\n{CSV}"),
        format!("Stock, March\r\nby part\r\n{}", separated(";")),
        CSV.replace("2024-03-", "2024/03/"),
        CSV.replace("2024-03-01", "1 Mar 2024"),
        CSV.replace("2024-03-12", "\"March 12, 2024\""),
    ];
    let json = [
        format!("\u{feff}{JSON}"),
        JSON.replace("2024-03-01", "1 Mar 2024"),
        JSON.replace('\n', "\r"),
        JSON.replace('\n', "\r\n  \n"),
        JSON.replace(",\"", ",\n  \""),
        format!("[\n{}\n]", JSON.trim_end().replace('\n', ",\n")),
    ];
    let csv = csv
        .into_iter()
        .map(String::into_bytes)
        .chain([gzip(CSV)])
        .map(|bytes| ("csv", bytes));
    let json = json
        .into_iter()
        .map(String::into_bytes)
        .chain([gzip(JSON)])
        .map(|bytes| ("json", bytes));
    for (format, bytes) in csv.chain(json) {
        for outcome in outcomes(format, &bytes).await {
            assert_eq!(
                outcome,
                Ok(ROWS.map(String::from).into()),
                "{}",
                String::from_utf8_lossy(&bytes)
            );
        }
    }
}

#[tokio::test]
async fn an_ambiguous_file_is_an_error_that_names_it_and_the_cause() {
    let utf16: Vec<_> = format!("\u{feff}{CSV}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let commas = separated(";").replace("2.75", "2,75");
    let texts = [
        ("csv", format!("Stock on hand,,,\n{CSV}"), "header"),
        ("csv", CSV.replace("name,qty,price,day\n", ""), "header"),
        ("csv", CSV.replace("M4", "\\\"M4\\\" x"), "format.escape"),
        ("csv", CSV.replace("day\n", "day\n,-,$,\n"), "$"),
        ("csv", format!("Part,,Sale,\n{CSV}"), "header"),
        ("csv", format!("{CSV}Total,4003,1237.25,\n"), "Total"),
        ("csv", CSV.replace("day\n", "day\n,pcs,EUR,\n"), "pcs"),
        ("csv", commas.clone(), "2,75"),
        ("csv", commas.replace("4000", "4.000"), "4.000"),
        ("csv", CSV.replace("4000", "\"4,000\""), "4,000"),
        ("csv", CSV.replace("2.75", "$2.75"), "$2.75"),
        ("csv", CSV.replace("2024-03-01", "01/03/2024"), "01/03/2024"),
        ("csv", CSV.replace("M4\"", "M4"), "quote"),
        (
            "json",
            JSON.replace("2024-03-01", "01/03/2024"),
            "01/03/2024",
        ),
        ("json", format!("// exported\n{JSON}"), "Line 1"),
        ("json", JSON.replace("2.75", "NaN"), "NaN"),
        ("json", JSON[..JSON.len() - 9].to_owned(), "Line 2"),
    ];
    let files = texts.map(|(format, text, cause)| (format, text.into_bytes(), cause));
    for (format, bytes, cause) in files.into_iter().chain([("csv", utf16, "UTF-8")]) {
        for outcome in outcomes(format, &bytes).await {
            let error = outcome.expect_err(cause);
            assert_mentions(
                &error.to_lowercase(),
                &[&format!("t/p=2/f.{format}"), &cause.to_lowercase()],
            );
        }
    }
}

#[tokio::test]
async fn a_value_that_sampling_missed_is_read_rightly_or_refused() {
    for (format, text, cause) in [
        ("csv", CSV.replace(",3,", ",3.5,"), Some("'qty'")),
        ("csv", CSV.replace("-01", "-01T17:30:00"), Some("'day'")),
        (
            "csv",
            CSV.replace("2.75", "9007199254740993"),
            Some("'price'"),
        ),
        (
            "csv",
            CSV.replace("name,qty,price,day", "a,b,c,d"),
            Some("'name'"),
        ),
        ("csv", CSV.replace("price", "qty"), Some("twice")),
        (
            "csv",
            CSV.replace(",3,", ",3.0,")
                .replace("4000", "4E+03")
                .replace("name", "NAME"),
            None,
        ),
        ("json", JSON.replace(":3,", ":3.5,"), Some("'qty'")),
        (
            "json",
            JSON.replace("2.75", "9007199254740993"),
            Some("'price'"),
        ),
        ("json", JSON.replacen("qty", "Qty", 1), Some("\"Qty\"")),
        ("json", JSON.replace(":3,", ":3.0,"), None),
    ] {
        let outcome = outcomes(format, text.as_bytes()).await.pop().unwrap();
        match cause {
            Some(cause) => assert_mentions(&outcome.expect_err(&text), &["t/p=2/f.", cause]),
            None => assert_eq!(outcome.unwrap(), ROWS),
        }
    }
}

#[tokio::test]
async fn nested_values_digits_and_parquet_are_checked_too() {
    for (lake, is_resolving) in [(Lake::new(), false), (resolving_lake(), true)] {
        for p in [1, 3, 4, 5] {
            lake.put_bytes(&format!("json/p={p}/f"), r#"{"s":{"n":1},"l":[{"n":1}]}"#)
                .await;
            lake.put_bytes(&format!("csv/p={p}/f"), "t\n2024-01-01T00:00:00.5\n")
                .await;
            lake.put(
                &format!("parquet/p={p}/f"),
                "SELECT 0.5 AS x, [0.5] AS l, 0.5 AS small",
            )
            .await;
        }
        lake.put_bytes("json/p=2/f", r#"{"s":{"N":1},"l":[{"n":1.5}]}"#)
            .await;
        lake.put_bytes("csv/p=2/f", "t\n2024-01-01T00:00:00.0000005\n")
            .await;
        lake.put(
            "parquet/p=2/f",
            "SELECT 9007199254740993 AS x, [9007199254740993] AS l, 7 AS small",
        )
        .await;
        for (format, column, cause) in [
            ("json", "s", "\"N\""),
            ("json", "l", "1.5"),
            ("csv", "t", ".0000005"),
            ("parquet", "x", "9007199254740993"),
            ("parquet", "l", "9007199254740993"),
        ] {
            let sql = format!("SELECT {column} FROM t");
            let error = lake
                .read(format, &format!("STORED AS {format}"), &sql)
                .await
                .unwrap_err();
            match is_resolving && format == "parquet" {
                true => assert_mentions(&error, &["p=2/f", "workers would misread"]),
                false => assert_mentions(&error, &["p=2/f", cause, "Declare"]),
            }
        }
        if !is_resolving {
            assert_eq!(
                lake.rows("SELECT small FROM t WHERE small > 1").await,
                ["7.0"]
            );
        }
    }
}

#[tokio::test]
async fn an_engine_s_file_or_an_option_takes_every_row_as_it_stands() {
    let text = "name,note\nbolt,\"1,5\"\n,\nTotal,\"2,5\"\n";
    let exact = "STORED AS CSV OPTIONS ('dpp.exact_text' 'true')";
    for (name, clauses) in [
        ("000000_0", "STORED AS CSV"),
        ("x7KpQ2mZr9TbWc4d_0.csv", "STORED AS CSV"),
        ("f.csv", exact),
    ] {
        let lake = Lake::new();
        lake.put_bytes(&format!("t/{name}"), text).await;
        let rows = lake.read("t/", clauses, "SELECT * FROM t").await;
        assert_eq!(rows.unwrap(), ["Total|2,5", "bolt|1,5", "∅|∅"]);
    }
}

#[tokio::test]
async fn each_codec_is_known_file_by_file() {
    let lake = Lake::new();
    for (p, codec) in ["gzip", "zstd", "bzip2", "xz", "uncompressed"]
        .iter()
        .enumerate()
    {
        let options = format!("STORED AS CSV PARTITIONED BY (p) OPTIONS ('compression' '{codec}')");
        lake.open("t/", &format!("(v INT, p INT) {options}"))
            .await
            .unwrap();
        lake.rows(&format!("INSERT INTO t VALUES (1, {p})")).await;
    }
    assert_eq!(
        lake.read("t/", "STORED AS CSV", "SELECT sum(v) FROM t")
            .await
            .unwrap(),
        ["5"]
    );
}

#[tokio::test]
async fn a_file_gives_each_row_once_however_it_is_cut() {
    let lines = |line: fn(usize) -> String| (0..3000).map(line).collect::<String>();
    let plain = format!("v,s\n{}", lines(|n| format!("{n},text\n")));
    for (format, bytes) in [
        ("csv", plain.clone().into_bytes()),
        ("csv", gzip(&plain)),
        (
            "csv",
            format!("{}{}", "\n".repeat(30_000), plain.replace(',', ";")).into_bytes(),
        ),
        (
            "csv",
            format!("v,s\n{}", lines(|n| format!("{n},\"a\n1,b\"\n"))).into_bytes(),
        ),
        ("json", lines(|n| format!("{{\"v\":{n}}}\n")).into_bytes()),
        (
            "json",
            lines(|n| format!("{{\n  \"v\":{n},\"s\":\"{:400}\"\n}}\n", "")).into_bytes(),
        ),
    ] {
        let lake = Lake::new();
        lake.set("datafusion.optimizer.repartition_file_min_size = 100")
            .await;
        lake.set("datafusion.execution.target_partitions = 7").await;
        lake.put_bytes("t/p=1/f", bytes).await;
        let rows = lake
            .read(
                "t/",
                &format!("STORED AS {format}"),
                "SELECT count(*), sum(v) FROM t",
            )
            .await;
        assert_eq!(rows.unwrap(), ["3000|4498500"]);
    }
}

#[tokio::test]
async fn workers_get_no_file_that_they_would_misread() {
    for text in [
        separated(";"),
        format!("{CSV},,,\n"),
        CSV.replace(",3,", ",3.0,"),
    ] {
        let lake = resolving_lake();
        for p in 1..=5 {
            lake.put_bytes(&format!("t/p={p}/f.csv"), if p == 2 { &text } else { CSV })
                .await;
        }
        let error = lake.read("t/", "STORED AS CSV", QUERY).await.unwrap_err();
        assert_mentions(&error, &["t/p=2/f.csv", "workers would misread"]);
        assert_eq!(lake.rows(&QUERY.replace('2', "3")).await, ROWS);
    }
}

#[tokio::test]
async fn every_frame_of_a_compressed_file_is_read() {
    for codec in [
        Compression::GZIP,
        Compression::ZSTD,
        Compression::BZIP2,
        Compression::XZ,
    ] {
        let mut file = vec![];
        for text in ["v\n1\n", "2\n4\n"] {
            let chunks = futures::stream::iter([Ok(text.into())]).boxed();
            let frame: Vec<_> = codec
                .convert_to_compress_stream(chunks)
                .unwrap()
                .try_collect()
                .await
                .unwrap();
            file.extend(frame.concat());
        }
        if codec == Compression::ZSTD {
            let skippable_frame = [0x50, 0x2A, 0x4D, 0x18, 1, 0, 0, 0, 7];
            file.splice(0..0, skippable_frame);
        }
        let lake = Lake::new();
        lake.put_bytes("t/p=1/f", file).await;
        let rows = lake
            .read("t/", "STORED AS CSV", "SELECT sum(v) FROM t")
            .await;
        assert_eq!(rows.unwrap(), ["7"], "{codec:?}");
    }
}

#[tokio::test]
async fn a_table_that_stock_could_make_keeps_its_rows() {
    let no_header = "OPTIONS ('format.has_header' 'false', 'format.delimiter' ',')";
    for (clauses, files, expected) in [
        (
            "(id INT, amount INT)",
            &["id,amt\n1,2\n", "id,amount\n3,4\n"][..],
            &["1|2", "3|4"][..],
        ),
        (
            "(id INT, author TEXT, name TEXT)",
            &["id,name,title\n1,a,b\n"],
            &["1|a|b"],
        ),
        (
            "(id INT, name TEXT, name2 TEXT)",
            &["id,name,name\n1,a,b\n"],
            &["1|a|b"],
        ),
        (
            "(country TEXT, y23 INT)",
            &["country,2023\nPeru,5\n"],
            &["Peru|5"],
        ),
        (
            "(k TEXT, code TEXT)",
            &["k,code\nfoo,bar\nx,12\ny,13\n"],
            &["foo|bar", "x|12", "y|13"],
        ),
        ("", &["a,b\n1,2\n,\n"], &["1|2", "∅|∅"]),
        (no_header, &["a|b\nc|d\ne|f\n"], &["a|b", "c|d", "e|f"]),
    ] {
        let lake = Lake::new();
        for (at, text) in files.iter().enumerate() {
            lake.put_bytes(&format!("t/{at}.csv"), *text).await;
        }
        let rows = lake
            .read("t/", &format!("{clauses} STORED AS CSV"), "SELECT * FROM t")
            .await;
        assert_eq!(rows.unwrap(), expected, "{clauses}");
        let width = lake.ctx.table("t").await.unwrap().schema().fields().len();
        assert_eq!(width == 1, clauses == no_header);
    }
}

#[tokio::test]
async fn a_row_of_nulls_from_pyarrow_or_copy_is_a_row() {
    for (name, text) in [
        ("part-0.csv", "\"a\",\"b\"\n1,2\n,\n"),
        ("data_0.csv", "a,b\n1,2\n,\n"),
        ("x7KpQ2mZr9TbWc4d.csv", "a,b\n1,2\n,\n"),
    ] {
        let lake = Lake::new();
        lake.put_bytes(&format!("t/p=1/{name}"), text).await;
        let rows = lake.read("t/", "STORED AS CSV", "SELECT a, b FROM t").await;
        assert_eq!(rows.unwrap(), ["1|2", "∅|∅"], "{name}");
    }
}

#[tokio::test]
async fn numbers_that_would_turn_into_text_are_explained() {
    for (format, content, cause) in [
        ("CSV", "v,w\n1.5,a\n−2,b\n", "minus sign"),
        ("CSV", "v,w\n1.5,a\n(2),b\n", "minus sign"),
        ("CSV", "v,w\n1.5,a\n2-,b\n", "minus sign"),
        ("JSON", "{\"v\": \"N/A\"}\n{\"v\": 1.5}\n", "as null"),
    ] {
        let lake = Lake::new();
        lake.put_bytes("t/p=1/saved", content).await;
        let outcome = lake
            .read("t/", &format!("STORED AS {format}"), "SELECT max(v) FROM t")
            .await;
        assert_mentions(&outcome.unwrap_err(), &["p=1/saved", "'v'", cause]);
    }
}

/// The rows of `sql` over one file.
async fn read_file(
    name: &str,
    text: &str,
    clauses: &str,
    sql: &str,
) -> Result<Vec<String>, String> {
    let lake = Lake::new();
    lake.put_bytes(name, text).await;
    lake.read(name, clauses, sql).await
}

#[tokio::test]
async fn a_name_that_a_person_could_type_hides_no_total() {
    for name in [
        "sales",
        "MonthlySalesData",
        "MonthlySalesData_1",
        "data_2024",
        "202403_1",
        "part-0",
        "p=1/data_1",
    ] {
        let text = "region,amount\nnorth,1\nsouth,2\nTotal,3\n";
        let outcome = read_file(
            &format!("{name}.csv"),
            text,
            "STORED AS CSV",
            "SELECT sum(amount) FROM t",
        )
        .await;
        assert_mentions(&outcome.expect_err(name), &[name, "totals"]);
    }
}

#[tokio::test]
async fn a_first_line_of_values_is_no_header_unless_the_user_says_so() {
    for text in [
        "17\n18\n",
        "00417\n00418\n",
        "1,Ada\n2,Bo\n",
        "SKU-998\nSKU-1002\n",
        "a@x.org\nb@y.org\n",
        "Ada,true\nBo,false\n",
    ] {
        let count = async |options: &str| {
            read_file(
                "ids.csv",
                text,
                &format!("STORED AS CSV {options}"),
                "SELECT count(*) FROM t",
            )
            .await
        };
        assert_mentions(
            &count("").await.expect_err(text),
            &["ids.csv", "format.has_header"],
        );
        assert_eq!(
            count("OPTIONS ('has_header' 'false')").await.unwrap(),
            ["2"]
        );
        assert_eq!(count("OPTIONS ('has_header' 'true')").await.unwrap(), ["1"]);
    }
}

#[tokio::test]
async fn no_record_is_taken_for_a_title() {
    for (text, rows) in [
        ("name,sizes\nshirt,S|M|L\nshoe,40|41|42\n", Some("2")),
        ("region,2023,2024\nnorth,1,2\n", Some("1")),
        ("Staff list\n\nname,city\nAda,Rome\n", Some("1")),
        ("#,%\n", Some("0")),
        ("name\nSmith, John\nDoe, Jane\n", None),
        ("address\nHigh Street,London\nMain Street,12345\n", None),
        ("the id,name\n1,Ada\nnone,Smith, John\n4,Doe, Jane\n", None),
    ] {
        let count = read_file("a.csv", text, "STORED AS CSV", "SELECT count(*) FROM t").await;
        assert_eq!(count.ok(), rows.map(|rows| vec![rows.to_owned()]), "{text}");
    }
}

#[tokio::test]
async fn values_keep_their_zeros_and_backslashes() {
    let escape = r"STORED AS CSV OPTIONS ('format.escape' '\')";
    for (text, clauses, expected) in [
        (
            "zip,v\n00417,1\n58203,0.5\n",
            "STORED AS CSV",
            &["00417|1.0", "58203|0.5"][..],
        ),
        (
            "path,v\n\"C:\\dir\\\",1\n",
            "STORED AS CSV",
            &[r"C:\dir\|1"],
        ),
        ("note,v\n\"say \\\"hi\\\"\",1\n", escape, &[r#"say "hi"|1"#]),
    ] {
        assert_eq!(
            read_file("a.csv", text, clauses, "SELECT * FROM t")
                .await
                .unwrap(),
            expected
        );
    }
}

#[tokio::test]
async fn a_declared_json_type_reads_whatever_it_can_hold() {
    let text = r#"{"s": 200, "ok": "TRUE", "n": "7", "day": "2024/03/01"}
        {"s": {"b": 1.10, "a": [1]}, "ok": false, "n": 4E+03, "day": "2024-03-02"}"#;
    let clauses = "(s VARCHAR, ok BOOLEAN, n INT, day DATE) STORED AS JSON";
    assert_eq!(
        read_file("a.json", text, clauses, "SELECT * FROM t")
            .await
            .unwrap(),
        [
            "200|true|7|2024-03-01",
            r#"{"b": 1.10, "a": [1]}|false|4000|2024-03-02"#
        ]
    );
}

#[tokio::test]
async fn a_declared_decimal_is_rounded_as_a_cast_would() {
    let cells = [
        "1.239",
        "-0.005",
        "2.9999999999999996",
        "4.500000000000000000000000000000000000000000e+00",
        "1255e-3",
        "1e-9000000000",
        "7",
    ];
    let json = cells.map(|cell| format!("{{\"x\": {cell}}}\n")).concat();
    for (format, text) in [
        ("csv", format!("x\n{}\n", cells.join("\n"))),
        ("json", json),
    ] {
        let lake = Lake::new();
        lake.put_bytes(&format!("t/f.{format}"), text).await;
        lake.open("t/", &format!("(x DECIMAL(3, 2)) STORED AS {format}"))
            .await
            .unwrap();
        assert_eq!(
            lake.rows("SELECT x FROM t").await,
            ["-0.01", "0.00", "1.24", "1.26", "3.00", "4.50", "7.00"]
        );
        for misfit in ["9.995", "1e65536", "0.1_23"] {
            let text = if format == "csv" {
                format!("x\n{misfit}\n")
            } else {
                format!("{{\"x\": \"{misfit}\"}}")
            };
            lake.put_bytes(&format!("t/g.{format}"), text).await;
            assert_mentions(
                &lake.error("SELECT x FROM t").await,
                &[&format!("g.{format}")],
            );
        }
    }
}
