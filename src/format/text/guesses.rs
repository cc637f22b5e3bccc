//! The columns that samples of text suggest, and the doubts that are left about them.
//!
//! A column of `1,234` or `01/02/2024` is inferred as text, which would compare wrongly. Each has
//! two meanings, so reading one is an error.

use std::collections::HashSet;
use std::sync::LazyLock;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::common::{Result, exec_err};
use regex::Regex;

use crate::format::schema::{blank_columns, merge};

/// The spellings of numbers, or of dates.
struct Spellings {
    /// What a whole column must be made of to count as this kind.
    any: Regex,
    /// What such a column must not hold, and the advice if it does.
    refused: Regex,
    advice: &'static str,
}

static KINDS: LazyLock<[Spellings; 2]> = LazyLock::new(|| {
    let spellings = |standard: &str, local: &str, also_refused: &str, advice| {
        let [any, refused] = [standard, also_refused]
            .map(|other| Regex::new(&format!(r"^\s*({local}|{other})\s*$")).expect("it is valid"));
        Spellings {
            any,
            refused,
            advice,
        }
    };
    let local_numbers = [
        r"[-+]?[0-9]+,[0-9]+",
        r"[-+]?[0-9]{1,3}([,'\x{A0}\x{202F}][0-9]{3})+([.,][0-9]+)?",
        r"[-+]?[0-9]{1,3}([. ][0-9]{3})+,[0-9]+",
        r"-?\p{Sc}\s?-?[0-9][0-9.,]*|-?[0-9][0-9.,]*\s?\p{Sc}",
        r"[０-９]+(．[０-９]+)?",
        r"−[0-9][0-9.,]*|\([0-9][0-9.,]*\)|[0-9][0-9.,]*-",
    ];
    let numbers = spellings(
        r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?",
        &local_numbers.join("|"),
        r"-?[0-9][0-9.,]*(\s[\pL°]{1,4}|\s?%)|-?[0-9]{1,3}( [0-9]{3})+",
        "a number with a decimal comma, a thousands separator, a unit, wide digits or another \
         minus sign. Save numbers like -1234.5",
    );
    let (day, month, year) = ("[0-3]?[0-9]", "[A-Z][A-Za-z]{2,8}", "(19|20)[0-9]{2}");
    let time = r"([ T][0-9]{1,2}:[0-9:.]+\s?[-+0-9:APMZ]*)?";
    let dates = spellings(
        &format!("[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}{time}"),
        &format!(
            "({day}[-./]{day}[-./]{year}|{year}/{day}/{day}|{day}[- ]{month}[- ]{year}\
             |{month} {day},? {year}){time}"
        ),
        r"[0-9]{5}(\.[0-9]+)?",
        "a date in a local or spreadsheet form. Save dates like 2024-01-31",
    );
    [numbers, dates]
});

/// Whether `value` is a number or a date, in any spelling.
pub(crate) fn looks_typed(value: &str) -> bool {
    KINDS.iter().any(|kind| kind.any.is_match(value))
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Guesses {
    pub(crate) columns: Fields,
    /// The columns that had no value. They are text until a scan finds otherwise.
    pub(crate) blank: Vec<String>,
    /// For each of `KINDS`, the columns that held nothing else in some sampled file.
    lookalikes: [HashSet<String>; 2],
}

impl Guesses {
    /// Notes the values that one file has in `column`.
    pub(crate) fn observe<'a>(
        &mut self,
        column: &str,
        values: impl Iterator<Item = &'a str> + Clone,
    ) {
        let values = values.filter(|value| !value.trim().is_empty());
        for (kind, columns) in KINDS.iter().zip(&mut self.lookalikes) {
            if values.clone().next().is_some() && values.clone().all(|v| kind.any.is_match(v)) {
                columns.insert(column.to_lowercase());
            }
        }
    }

    /// Types of different kinds become `fallback`.
    pub(crate) fn add(&mut self, more: &Schema, fallback: Option<&DataType>) -> Result<()> {
        let mut merged = Schema::new(self.columns.clone());
        merge(&mut merged, more, fallback).map(|()| self.columns = merged.fields)
    }

    pub(crate) fn merge(&mut self, other: Self, fallback: Option<&DataType>) -> Result<()> {
        let pairs = self.lookalikes.iter_mut().zip(other.lookalikes);
        pairs.for_each(|(known, more)| known.extend(more));
        self.add(&Schema::new(other.columns), fallback)
    }

    pub(crate) fn finish(&mut self) -> Schema {
        self.blank = blank_columns(&Schema::new(self.columns.clone()));
        let fields = self.columns.iter().map(|field| match field.data_type() {
            DataType::Null => Field::clone(field).with_data_type(DataType::Utf8),
            _ => Field::clone(field),
        });
        Schema::new(Vec::from_iter(fields))
    }

    pub(crate) fn doubts(&self, column: &str) -> bool {
        (self.lookalikes.iter()).any(|all| all.contains(&column.to_lowercase()))
    }

    /// Fails if `value` is a number or a date in a local spelling, and `column` is one of those.
    pub(crate) fn check(&self, column: &str, value: &str) -> Result<()> {
        for (kind, columns) in KINDS.iter().zip(&self.lookalikes) {
            if kind.refused.is_match(value) && columns.contains(&column.to_lowercase()) {
                return exec_err!(
                    "Column '{column}' has '{value}', {}. To read it as text, declare the column \
                     as VARCHAR, or set the table option 'dpp.exact_text'",
                    kind.advice
                );
            }
        }
        Ok(())
    }
}
