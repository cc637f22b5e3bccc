//! Numbers and dates in local spellings, such as `1.234,5` and `31/01/2024`.
//!
//! Inference takes them for text, which then compares and sorts wrongly. Nor can they be converted:
//! `1,234` and `01/02/2024` each have two meanings. So reading one is an error.

use std::collections::HashMap;
use std::sync::LazyLock;

use datafusion::common::{Result, exec_err};
use regex::Regex;

#[derive(Debug, Clone, Copy)]
enum Kind {
    Number,
    Date,
}

/// How one kind of value is spelled.
struct Spellings {
    /// What a whole column must be made of to count as this kind.
    any: Regex,
    /// What such a column must not hold.
    refused: Regex,
}

impl Spellings {
    fn new(standard: &str, local: &str, also_refused: &str) -> Self {
        let whole =
            |a, b| Regex::new(&format!(r"^\s*({a}|{b})\s*$")).expect("the pattern is valid");
        Self {
            any: whole(standard, local),
            refused: whole(local, also_refused),
        }
    }
}

impl Kind {
    fn spellings(self) -> &'static Spellings {
        static NUMBERS: LazyLock<Spellings> = LazyLock::new(|| {
            let local = [
                r"[-+]?[0-9]+,[0-9]+",
                r"[-+]?[0-9]{1,3}([,'\x{A0}\x{202F}][0-9]{3})+([.,][0-9]+)?",
                r"[-+]?[0-9]{1,3}([. ][0-9]{3})+,[0-9]+",
                r"-?\p{Sc}\s?-?[0-9][0-9.,]*|-?[0-9][0-9.,]*\s?\p{Sc}",
                r"[０-９]+(．[０-９]+)?",
                r"−[0-9][0-9.,]*|\([0-9][0-9.,]*\)|[0-9][0-9.,]*-",
            ];
            let with_unit = r"-?[0-9][0-9.,]*(\s[\pL°]{1,4}|\s?%)|-?[0-9]{1,3}( [0-9]{3})+";
            let standard = r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?";
            Spellings::new(standard, &local.join("|"), with_unit)
        });
        static DATES: LazyLock<Spellings> = LazyLock::new(|| {
            let month = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*";
            let (day, year) = ("[0-3]?[0-9]", "(19|20)[0-9]{2}");
            let time = r"([ T][0-9]{1,2}:[0-9:.]+\s?[-+0-9:APMZ]*)?";
            let local = format!(
                "({day}[-./]{day}[-./]{year}|{year}/{day}/{day}|{day}[- ]{month}[- ]{year}\
                 |{month} {day},? {year}){time}"
            );
            let standard = format!("[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}{time}");
            let serial_number = r"[0-9]{5}(\.[0-9]+)?";
            Spellings::new(&standard, &local, serial_number)
        });
        match self {
            Self::Number => &NUMBERS,
            Self::Date => &DATES,
        }
    }
}

/// The columns that held nothing but numbers, or nothing but dates, in some sampled file.
#[derive(Debug, Clone, Default)]
pub(in crate::format) struct Lookalikes(HashMap<String, Vec<Kind>>);

impl Lookalikes {
    /// Notes the values that one file has in `column`.
    pub(in crate::format) fn observe<'a>(
        &mut self,
        column: &str,
        values: impl Iterator<Item = &'a str> + Clone,
    ) {
        let values = values.filter(|value| !value.trim().is_empty());
        let fits = |kind: &Kind| values.clone().all(|v| kind.spellings().any.is_match(v));
        if values.clone().next().is_some() {
            let kinds = self.0.entry(column.to_lowercase()).or_default();
            kinds.extend([Kind::Number, Kind::Date].into_iter().filter(fits));
        }
    }

    pub(in crate::format) fn merge(&mut self, other: Self) {
        for (column, kinds) in other.0 {
            let known = self.0.entry(column).or_default();
            known.extend(kinds);
            known.sort_by_key(|kind| *kind as u8);
            known.dedup_by_key(|kind| *kind as u8);
        }
    }

    /// Fails if a column that was inferred as text has a number or date in a local spelling.
    pub(in crate::format) fn check<'a>(
        &self,
        column: &str,
        values: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<()> {
        for kind in self.0.get(&column.to_lowercase()).into_iter().flatten() {
            let refused = &kind.spellings().refused;
            if let Some(value) = values.clone().find(|value| refused.is_match(value)) {
                let cause = match kind {
                    Kind::Number => {
                        "a number with a decimal comma, a thousands separator, a unit, wide \
                         digits or another minus sign. Save numbers like -1234.5"
                    }
                    Kind::Date => {
                        "a date in a local or spreadsheet form. Save dates like 2024-01-31"
                    }
                };
                return exec_err!(
                    "Column '{column}' has '{value}', {cause}. To read it as text, declare the \
                     column as VARCHAR, or set the table option 'dpp.exact_text'"
                );
            }
        }
        Ok(())
    }
}
