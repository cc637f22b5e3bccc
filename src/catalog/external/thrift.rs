//! One call in Thrift's binary protocol, without generated code.
//!
//! A reply becomes JSON, in which a struct is an object with its fields' numbers as keys.

use std::io::{BufReader, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use serde_json::{Map, Value as Json};
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TListIdentifier,
    TMessageIdentifier, TMessageType, TOutputProtocol, TType,
};
use thrift::{Error, ProtocolErrorKind, Result, new_protocol_error};

use super::service::DEADLINE;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DEPTH: usize = 32;

pub(super) enum Argument {
    Short(i16),
    Text(String),
    Texts(Vec<String>),
    /// Its fields are numbered from 1, as a call's arguments are.
    Struct(Vec<Argument>),
}

/// The result of `method`, in which field 0 is the value and any other an exception. It blocks.
pub(super) fn call(host: &str, method: &str, arguments: &Argument) -> Result<Json> {
    let mut request = vec![];
    let mut output = TBinaryOutputProtocol::new(&mut request, true);
    output.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 1))?;
    write(&mut output, arguments)?;

    let mut outcome = Err(std::io::ErrorKind::AddrNotAvailable.into());
    for address in host.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
    }
    let mut socket = outcome?;
    socket.set_read_timeout(Some(DEADLINE))?;
    socket.set_write_timeout(Some(DEADLINE))?;
    socket.write_all(&request)?;

    let mut input = TBinaryInputProtocol::new(BufReader::new(socket), true);
    if input.read_message_begin()?.message_type == TMessageType::Exception {
        return Err(Error::read_application_error_from_in_protocol(&mut input)?.into());
    }
    read(&mut input, TType::Struct, 0)
}

fn write(output: &mut dyn TOutputProtocol, argument: &Argument) -> Result<()> {
    match argument {
        Argument::Short(number) => output.write_i16(*number),
        Argument::Text(text) => output.write_string(text),
        Argument::Texts(texts) => {
            output.write_list_begin(&TListIdentifier::new(TType::String, texts.len() as i32))?;
            texts.iter().try_for_each(|text| output.write_string(text))
        }
        Argument::Struct(fields) => {
            for (id, field) in (1_i16..).zip(fields) {
                let kind = match field {
                    Argument::Short(_) => TType::I16,
                    Argument::Text(_) => TType::String,
                    Argument::Texts(_) => TType::List,
                    Argument::Struct(_) => TType::Struct,
                };
                output.write_field_begin(&TFieldIdentifier::new::<_, String, _>(None, kind, id))?;
                write(output, field)?;
            }
            output.write_field_stop()
        }
    }
}

/// Only text and what holds it are kept. Anything else becomes `null`.
fn read(input: &mut dyn TInputProtocol, kind: TType, depth: usize) -> Result<Json> {
    if depth > MAX_DEPTH {
        return Err(new_protocol_error(
            ProtocolErrorKind::DepthLimit,
            "the reply is nested too deeply",
        ));
    }
    let mut members = Map::new();
    match kind {
        TType::String => return Ok(String::from_utf8_lossy(&input.read_bytes()?).into()),
        TType::List => {
            let list = input.read_list_begin()?;
            return (0..list.size)
                .map(|_| read(input, list.element_type, depth + 1))
                .collect();
        }
        TType::Map => {
            let map = input.read_map_begin()?;
            for _ in 0..map.size {
                let key = read(input, map.key_type.unwrap_or(TType::Void), depth + 1)?;
                let value = read(input, map.value_type.unwrap_or(TType::Void), depth + 1)?;
                members.insert(key.as_str().unwrap_or_default().to_owned(), value);
            }
        }
        TType::Struct => loop {
            let field = input.read_field_begin()?;
            if field.field_type == TType::Stop {
                break;
            }
            members.insert(
                field.id.unwrap_or_default().to_string(),
                read(input, field.field_type, depth + 1)?,
            );
        },
        other => return input.skip(other).map(|()| Json::Null),
    }
    Ok(members.into())
}
