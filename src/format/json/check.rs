//! Walks JSON records beside a schema, to find the values that Arrow's reader would alter, lose or
//! refuse. A value with one meaning is respelled, such as `200` in a column declared as text.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::hive_keys::HiveKeys;
use crate::format::interface::Wanted;
use crate::format::schema::{children, element, map_parts};
use crate::format::text::{
    Guesses, TextScan, is_carried_whole, is_kept_whole, is_plain_decimal, respelled_date, rounded,
    tidy,
};
use crate::format::unsampled::with_advice;

/// What to look for in the values of one column or member. The default checks only the syntax.
#[derive(Debug, Default)]
pub(super) struct Check {
    /// Empty for a whole record, and for a column that is not read.
    name: String,
    is_inferred: bool,
    /// Whether the values are to be written again.
    is_carried: bool,
    /// `None` for a nested type.
    leaf: Option<DataType>,
    /// For a column of text whose samples were all numbers or dates.
    guesses: Option<Arc<Guesses>>,
    /// For the items of a list, or the values of a map.
    items: Option<Box<Check>>,
    members: HashMap<String, Check>,
    /// The members that are read, by their names in lower case.
    spellings: HashMap<String, String>,
    /// Whether the query would miss a member that is not among `members`.
    is_closed: bool,
    hive_keys: Option<Arc<HiveKeys>>,
}

impl Check {
    pub(super) fn of_records(scan: &TextScan, is_inferred: bool, guesses: &Arc<Guesses>) -> Self {
        let mut record = Self::default();
        record.add_members(scan.schema.fields(), scan.wanted.keeps_values(is_inferred));
        for (name, column) in &mut record.members {
            column.guesses = guesses.doubts(name).then(|| Arc::clone(guesses));
        }
        // A rewrite would drop a key that is also a partition column.
        let columns = match scan.wanted {
            Wanted::Everything => scan.table.file_schema(),
            _ => scan.table.table_schema(),
        };
        if scan.wanted == Wanted::Everything {
            record.carry();
        }
        for column in columns.fields() {
            record.members.entry(column.name().clone()).or_default();
        }
        record.is_closed = scan.wanted.keeps_columns(is_inferred);
        record
    }

    /// For all the `columns`, as if they were declared.
    pub(super) fn of_columns(columns: &[FieldRef]) -> Self {
        let mut record = Self::default();
        record.add_members(columns, false);
        record
    }

    /// Finds members by Hive's rules.
    pub(super) fn follow_hive(&mut self, keys: &Arc<HiveKeys>) {
        self.hive_keys = Some(Arc::clone(keys));
        let parts = self.members.values_mut().chain(self.items.as_deref_mut());
        parts.for_each(|part| part.follow_hive(keys));
    }

    fn carry(&mut self) {
        self.is_carried = true;
        let items = self.items.as_deref_mut();
        self.members.values_mut().chain(items).for_each(Self::carry);
    }

    fn add_members(&mut self, members: &[FieldRef], is_inferred: bool) {
        self.is_closed = is_inferred;
        for member in members {
            let name = member.name();
            self.spellings.insert(name.to_lowercase(), name.clone());
            self.members
                .insert(name.clone(), Self::of(name, member, is_inferred));
        }
    }

    fn of(name: &str, field: &Field, is_inferred: bool) -> Self {
        let mut check = Self {
            name: name.to_owned(),
            is_inferred,
            ..Self::default()
        };
        let items = |item: &FieldRef| Box::new(Self::of(name, item, is_inferred));
        match field.data_type() {
            DataType::Struct(members) => check.add_members(members, is_inferred),
            map @ DataType::Map(..) => check.items = map_parts(map).last().map(items),
            list if element(list).is_some() => check.items = children(list).first().map(items),
            leaf => check.leaf = Some(leaf.clone()),
        }
        check
    }

    /// Checks every record of `text`, and returns it respelled if it needs to be. An error that
    /// `is_eof` means that the last record is cut short.
    pub(super) fn records(&self, text: &[u8]) -> serde_json::Result<Option<Vec<u8>>> {
        let mut parser = serde_json::Deserializer::from_slice(text);
        let found = Findings::default();
        loop {
            found.has_begun.set(false);
            match parser.deserialize_map(Walk(self, &found)) {
                Ok(()) => {}
                Err(error) if error.is_eof() && !found.has_begun.get() => break,
                Err(error) => return Err(error),
            }
        }
        let (mut respelled, mut copied) = (vec![], 0);
        for (old, new) in found.edits.take() {
            let start = old.as_ptr().addr() - text.as_ptr().addr();
            respelled.extend([&text[copied..start], new.as_bytes()].concat());
            copied = start + old.len();
        }
        Ok((copied > 0).then(|| [&respelled, &text[copied..]].concat()))
    }

    /// The text that `json` is to be replaced with, as a JSON string, or why it does not fit.
    fn value(&self, json: &str, data_type: &DataType) -> Result<Option<String>, String> {
        let text = json
            .strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'));
        let (cell, quoted) = (text.unwrap_or(json), |text| Value::String(text).to_string());
        let misfit = || self.misfit(format_args!("has {json}, which {data_type} cannot hold"));
        match (data_type, &self.guesses) {
            _ if json == "null" => Ok(None),
            (DataType::Null, _) => Err(misfit()),
            // Hive's SerDes disagree on the unit of a number that is a time, and on how bytes are spelled.
            _ if self.hive_keys.is_some()
                && (data_type.is_binary() || (data_type.is_temporal() && text.is_none())) =>
            {
                Err(misfit())
            }
            _ if data_type.is_string() && text.is_none() => match self.is_inferred {
                true => Err(self.misfit(format_args!(
                    "has {json} beside text. Write a missing value as null"
                ))),
                false => Ok(Some(quoted(json.to_owned()))),
            },
            (DataType::Utf8, Some(guesses)) => match respelled_date(cell) {
                None => guesses
                    .check(&self.name, cell)
                    .map(|()| None)
                    .map_err(|e| e.message().into()),
                Some(_) if self.is_carried => Err(format!(
                    "A rewrite would spell {json} in column '{}' otherwise. Set the table option 'dpp.exact_text'",
                    self.name
                )),
                date => Ok(date.map(quoted)),
            },
            _ if self.is_carried && !is_carried_whole(cell, data_type) => Err(misfit()),
            _ if self.is_inferred && !is_kept_whole(cell, data_type) => Err(misfit()),
            (DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale), _)
                if !is_plain_decimal(cell, *scale) =>
            {
                rounded(cell.trim(), *scale)
                    .map(|n| Some(quoted(n)))
                    .ok_or_else(misfit)
            }
            (DataType::Boolean, _) => Ok(text.map(|word| word.trim().to_lowercase())),
            _ if data_type.is_integer() && cell.parse::<i128>().is_err() => {
                let whole = tidy(cell, data_type).filter(|n| n.parse::<i128>().is_ok());
                whole.map(|digits| Some(digits.into())).ok_or_else(misfit)
            }
            _ => Ok(text
                .filter(|_| data_type.is_temporal())
                .and_then(respelled_date)
                .map(quoted)),
        }
    }

    /// Fails if a `key` that is not among the members may not be passed over.
    fn further_key(&self, key: &str) -> Result<(), String> {
        let lower = key.to_lowercase();
        match self.spellings.get(&lower) {
            Some(name) => Err(respelled(name, key)),
            // A partition column may be in the files too, in any case.
            None if self.is_closed && !self.members.keys().any(|n| n.to_lowercase() == lower) => {
                Err(with_advice(format_args!(
                    "The file has a further key '{key}'"
                )))
            }
            None => Ok(()),
        }
    }

    fn misfit(&self, finding: fmt::Arguments) -> String {
        match self.is_inferred {
            true => with_advice(format_args!("Column '{}' {finding}", self.name)),
            false => format!("Column '{}' {finding}. Declare another type", self.name),
        }
    }
}

#[derive(Default)]
struct Findings<'de> {
    /// Whether the current record's opening brace has been read.
    has_begun: Cell<bool>,
    /// Parts of the text, in order, and what is to replace each.
    edits: RefCell<Vec<(&'de str, String)>>,
}

#[derive(Clone, Copy)]
struct Walk<'a, 'de>(&'a Check, &'a Findings<'de>);

impl<'de> DeserializeSeed<'de> for Walk<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        let Some(data_type) = &self.0.leaf else {
            return parser.deserialize_any(self);
        };
        let json = <&RawValue>::deserialize(parser)?.get();
        let respelled = self.0.value(json, data_type).map_err(Error::custom)?;
        self.1
            .edits
            .borrow_mut()
            .extend(respelled.map(|new| (json, new)));
        Ok(())
    }
}

impl<'de> Visitor<'de> for Walk<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.name.as_str() {
            "" => f.write_str("a JSON object"),
            name => write!(
                f,
                "the nested type of column '{name}'. Declare it as VARCHAR"
            ),
        }
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let item = self.0.items.as_deref();
        let item = item.ok_or_else(|| Error::invalid_type(serde::de::Unexpected::Seq, &self))?;
        while items.next_element_seed(Walk(item, self.1))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Self(check, found) = self;
        found.has_begun.set(true);
        while let Some(Key(key)) = entries.next_key()? {
            let name = match check.hive_keys.as_ref().filter(|_| check.items.is_none()) {
                Some(keys) => keys
                    .name_of(&key, |name| check.members.contains_key(name))
                    .map_err(Error::custom)?,
                None => Cow::Borrowed(&*key),
            };
            if name != key
                && [&name, &key]
                    .iter()
                    .any(|name| check.members.contains_key(name.as_ref()))
            {
                let Cow::Borrowed(stored) = key else {
                    return Err(Error::custom(respelled(&name, &key)));
                };
                found.edits.borrow_mut().push((stored, name.to_string()));
            }
            match check.items.as_deref().or(check.members.get(name.as_ref())) {
                Some(member) if !member.name.is_empty() => {
                    entries.next_value_seed(Walk(member, found))?;
                    continue;
                }
                Some(_) => {}
                None => check.further_key(&name).map_err(Error::custom)?,
            }
            entries.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

/// A key is borrowed from the text, unless it has an escape.
#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

pub(super) fn respelled(name: &str, key: &str) -> String {
    format!("The file spells '{name}' as \"{key}\". Declare each spelling, in quotes")
}
