//! A Hive Metastore on a loopback port, which speaks Thrift's binary protocol.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpListener;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use parking_lot::Mutex;
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TListIdentifier,
    TMapIdentifier, TMessageIdentifier, TMessageType, TOutputProtocol, TType,
};

use super::ORIGIN;
use super::files::StoredPartition;

/// The field numbers are those of Hive's `hive_metastore.thrift`.
#[derive(Clone)]
enum Value {
    Number(i32),
    Text(String),
    List(Vec<Value>),
    Map(Vec<(&'static str, &'static str)>),
    Struct(Vec<(i16, Value)>),
}
use Value::{List, Map, Number, Struct, Text};

/// For each table of the database `lake`, its description and its partitions by name.
type Tables = BTreeMap<String, (Value, BTreeMap<String, Value>)>;

pub(crate) struct Metastore {
    pub(crate) url: String,
    tables: Arc<Mutex<Tables>>,
}

impl Metastore {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("thrift://{}", listener.local_addr().unwrap());
        let tables = Arc::<Mutex<Tables>>::default();
        let served = Arc::clone(&tables);
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let mut input = TBinaryInputProtocol::new(&mut socket, true);
                let (method, mut texts) = (input.read_message_begin().unwrap().name, vec![]);
                read_texts(&mut input, TType::Struct, &mut texts);
                let mut reply = vec![];
                let mut output = TBinaryOutputProtocol::new(&mut reply, true);
                output
                    .write_message_begin(&TMessageIdentifier::new(&method, TMessageType::Reply, 1))
                    .unwrap();
                write(
                    &mut output,
                    &Struct(vec![answer(&method, &texts, &served.lock())]),
                )
                .unwrap();
                socket.write_all(&reply).unwrap();
            }
        });
        Self { url, tables }
    }

    pub(crate) fn register(
        &self,
        name: &str,
        columns: &Fields,
        levels: usize,
        files: &[StoredPartition],
    ) {
        let (stored, keys) = columns.split_at(columns.len() - levels);
        let storage = |folder: &str| {
            let serde = text("org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe");
            Struct(vec![
                (1, described(stored)),
                (2, Text(format!("{ORIGIN}/{name}/{folder}"))),
                (
                    3,
                    text("org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat"),
                ),
                (6, Number(-1)),
                (
                    7,
                    Struct(vec![
                        (2, serde),
                        (3, Map(vec![("serialization.format", "1")])),
                    ]),
                ),
            ])
        };
        let table = Struct(vec![
            (1, text(name)),
            (4, Number(0)),
            (7, storage("")),
            (8, described(keys)),
            (9, Map(vec![("EXTERNAL", "TRUE")])),
            (12, text("EXTERNAL_TABLE")),
        ]);
        let partitions = files.iter().filter_map(|file| {
            let (folder, _) = file.path.rsplit_once('/')?;
            let values = file.values.iter().map(|value| match value.is_null() {
                true => text("__HIVE_DEFAULT_PARTITION__"),
                false => Text(value.to_string()),
            });
            Some((
                folder.to_owned(),
                Struct(vec![(1, List(values.collect())), (6, storage(folder))]),
            ))
        });
        self.tables
            .lock()
            .insert(name.to_owned(), (table, partitions.collect()));
    }
}

fn text(text: &str) -> Value {
    Text(text.to_owned())
}

fn described(columns: &[FieldRef]) -> Value {
    let column = |field: &FieldRef| {
        let kind = match field.data_type() {
            DataType::Int64 => "bigint",
            DataType::Date32 => "date",
            _ => "string",
        };
        Struct(vec![(1, text(field.name())), (2, text(kind))])
    };
    List(columns.iter().map(column).collect())
}

/// The one field of a call's result: its value, or an exception.
fn answer(method: &str, arguments: &[String], tables: &Tables) -> (i16, Value) {
    let value = match (method, arguments.get(1).and_then(|name| tables.get(name))) {
        ("get_all_databases", _) => List(vec![text("lake")]),
        ("get_all_tables", _) => List(tables.keys().cloned().map(Text).collect()),
        (_, None) => return (2, Struct(vec![(1, text("table not found"))])),
        ("get_table_req", Some((table, _))) => Struct(vec![(1, table.clone())]),
        ("get_partition_names", Some((_, all))) => List(all.keys().cloned().map(Text).collect()),
        ("get_partitions_by_names", Some((_, all))) => List(
            arguments[2..]
                .iter()
                .map(|name| all[name].clone())
                .collect(),
        ),
        _ => panic!("{method} is not served"),
    };
    (0, value)
}

fn read_texts(input: &mut dyn TInputProtocol, kind: TType, texts: &mut Vec<String>) {
    match kind {
        TType::String => texts.push(input.read_string().unwrap()),
        TType::List => {
            let list = input.read_list_begin().unwrap();
            (0..list.size).for_each(|_| read_texts(input, list.element_type, texts));
        }
        TType::Struct => loop {
            match input.read_field_begin().unwrap().field_type {
                TType::Stop => break,
                kind => read_texts(input, kind, texts),
            }
        },
        other => input.skip(other).unwrap(),
    }
}

fn kind(value: &Value) -> TType {
    match value {
        Number(_) => TType::I32,
        Text(_) => TType::String,
        List(_) => TType::List,
        Map(_) => TType::Map,
        Struct(_) => TType::Struct,
    }
}

fn write(output: &mut dyn TOutputProtocol, value: &Value) -> thrift::Result<()> {
    match value {
        Number(number) => output.write_i32(*number),
        Text(text) => output.write_string(text),
        List(items) => {
            let of = items.first().map_or(TType::Struct, kind);
            output.write_list_begin(&TListIdentifier::new(of, items.len() as i32))?;
            items.iter().try_for_each(|item| write(output, item))
        }
        Map(pairs) => {
            output.write_map_begin(&TMapIdentifier::new(
                TType::String,
                TType::String,
                pairs.len() as i32,
            ))?;
            let mut texts = pairs.iter().flat_map(|(key, value)| [key, value]);
            texts.try_for_each(|text| output.write_string(text))
        }
        Struct(fields) => {
            for (id, field) in fields {
                output.write_field_begin(&TFieldIdentifier::new::<_, String, _>(
                    None,
                    kind(field),
                    *id,
                ))?;
                write(output, field)?;
            }
            output.write_field_stop()
        }
    }
}
