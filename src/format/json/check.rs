//! Walks JSON records beside a schema, to find the values that Arrow's reader would alter or lose.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;

use datafusion::arrow::datatypes::{DataType, Fields};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::format::schema::element;
use crate::format::text::is_exact_double;

/// Up to here, a `DOUBLE` holds every whole number.
const MAX_EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// What to look for in the values of one column or member.
#[derive(Debug)]
pub(super) struct Check {
    name: String,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    Nothing,
    Integer,
    InferredDouble,
    InferredText,
    /// The items of a list, or the values of a map.
    Items(Box<Check>),
    Members {
        by_name: HashMap<String, Check>,
        /// The members that are read, by their names in lower case.
        spellings: HashMap<String, String>,
    },
}

impl Check {
    /// A check of records that have `fields`, of which those that pass `is_read` are decoded.
    pub(super) fn of_records(
        fields: &Fields,
        is_read: &dyn Fn(usize) -> bool,
        is_inferred: bool,
    ) -> Self {
        let (mut by_name, mut spellings) = (HashMap::new(), HashMap::new());
        for (at, field) in fields.iter().enumerate() {
            let (name, mut data_type) = (field.name(), &DataType::Null);
            if is_read(at) {
                data_type = field.data_type();
                spellings.insert(name.to_lowercase(), name.clone());
            }
            by_name.insert(name.clone(), Self::of(name, data_type, is_inferred));
        }
        Self {
            name: String::new(),
            kind: Kind::Members { by_name, spellings },
        }
    }

    fn of(name: &str, data_type: &DataType, is_inferred: bool) -> Self {
        let items = |item| Kind::Items(Box::new(Self::of(name, item, is_inferred)));
        let kind = match (data_type, element(data_type)) {
            (DataType::Struct(fields), _) => Self::of_records(fields, &|_| true, is_inferred).kind,
            (DataType::Map(..), Some(DataType::Struct(entry))) if entry.len() == 2 => {
                items(entry[1].data_type())
            }
            (_, Some(item)) => items(item),
            (DataType::Float64, _) if is_inferred => Kind::InferredDouble,
            _ if is_inferred && data_type.is_string() => Kind::InferredText,
            _ if data_type.is_integer() => Kind::Integer,
            _ => Kind::Nothing,
        };
        Self {
            name: name.to_owned(),
            kind,
        }
    }

    /// Checks every record of `text`. An error that `is_eof` means that the last one is cut short.
    pub(super) fn records(&self, text: &[u8]) -> serde_json::Result<()> {
        let mut parser = serde_json::Deserializer::from_slice(text);
        loop {
            let has_begun = Cell::new(false);
            match parser.deserialize_map(Record(self, &has_begun)) {
                Ok(()) => {}
                Err(error) if error.is_eof() && !has_begun.get() => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    fn number<E: Error>(&self, value: &Value) -> Result<(), E> {
        let (fits, data_type) = match (&self.kind, value) {
            (Kind::Integer, Value::Number(number)) if number.is_f64() => {
                let is_whole = |n: f64| n.fract() == 0.0 && n.abs() < MAX_EXACT;
                (number.as_f64().is_some_and(is_whole), "an integer")
            }
            (Kind::InferredDouble, Value::Number(number)) if !number.is_f64() => {
                let is_small = number.as_f64().is_some_and(|n| n.abs() < MAX_EXACT);
                (is_small || is_exact_double(&number.to_string()), "a DOUBLE")
            }
            (Kind::InferredDouble, Value::String(text)) => (is_exact_double(text), "a DOUBLE"),
            _ => return Ok(()),
        };
        fits.then_some(()).ok_or_else(|| {
            E::custom(format_args!(
                "Column '{}' has {value}, which {data_type} cannot hold. Declare the schema, with \
                 a type that can",
                self.name
            ))
        })
    }
}

impl<'de> DeserializeSeed<'de> for &Check {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        match self.kind {
            Kind::Nothing => IgnoredAny::deserialize(parser).map(drop),
            Kind::Integer | Kind::InferredDouble => self.number(&Value::deserialize(parser)?),
            Kind::InferredText | Kind::Items(_) | Kind::Members { .. } => {
                parser.deserialize_any(self)
            }
        }
    }
}

impl<'de> Visitor<'de> for &Check {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = &self.name;
        match self.kind {
            Kind::InferredText => write!(
                f,
                "text, which column '{name}' has elsewhere. Write a missing value as null"
            ),
            _ => write!(f, "the nested type of column '{name}'. Declare the schema"),
        }
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        match self.kind {
            Kind::InferredText => Ok(()),
            _ => Err(E::invalid_type(serde::de::Unexpected::Str(text), &self)),
        }
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Kind::Items(item) = &self.kind else {
            return Err(Error::invalid_type(serde::de::Unexpected::Seq, &self));
        };
        while items.next_element_seed(item.as_ref())?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(member) = entries.next_key_seed(Key(self))? {
            match member {
                Some(member) => entries.next_value_seed(member)?,
                None => drop(entries.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// A whole record, and whether its opening brace has been read.
struct Record<'a>(&'a Check, &'a Cell<bool>);

impl<'de> Visitor<'de> for Record<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<(), A::Error> {
        self.1.set(true);
        self.0.visit_map(entries)
    }
}

/// Finds the check for a key of an object.
struct Key<'a>(&'a Check);

impl<'de, 'a> DeserializeSeed<'de> for Key<'a> {
    type Value = Option<&'a Check>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_str(self)
    }
}

impl<'a> Visitor<'_> for Key<'a> {
    type Value = Option<&'a Check>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<Self::Value, E> {
        let (by_name, spellings) = match &self.0.kind {
            Kind::Members { by_name, spellings } => (by_name, spellings),
            Kind::Items(value) => return Ok(Some(value)),
            _ => return Ok(None),
        };
        let member = by_name.get(key);
        if member.is_none()
            && let Some(name) = spellings.get(&key.to_lowercase())
        {
            return Err(E::custom(respelled(name, key)));
        }
        Ok(member)
    }
}

pub(super) fn respelled(name: &str, key: &str) -> String {
    format!("The file spells '{name}' as \"{key}\". Declare each spelling, in quotes")
}
