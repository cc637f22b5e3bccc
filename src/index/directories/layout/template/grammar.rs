//! Reads and spells directory names by a template.
//!
//! Where a value has one spelling, a name in any other is refused. So naming a key's directory
//! finds the same rows as listing its level would.

use std::sync::Arc;

use chrono::NaiveDateTime;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, ScalarValue, config_datafusion_err, exec_err, plan_err};

use super::syntax::{Form, Part, Syntax};
use crate::index::directories::layout::column::PartitionColumn;
use crate::index::directories::layout::date_pattern::{DAY, DateFields, DatePiece};
use crate::index::directories::layout::directory::{Misfit, Position};
use crate::index::directories::layout::grammar::Grammar;
use crate::index::directories::layout::name::{DEFAULT_PARTITION, encode_value};
use crate::keys::value_type;

/// The most names that one level's placeholders are combined into.
const MAX_NAMES: usize = 1 << 16;

#[derive(Debug, Clone)]
pub(crate) struct Template {
    text: String,
    pub(super) syntax: Arc<Syntax>,
    columns: Vec<PartitionColumn>,
}

impl Template {
    /// A template whose columns have the types that it implies, or else are strings.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let syntax = Syntax::parse(text, false).map_err(|cause| {
            config_datafusion_err!("'dpp.path_template' '{text}' is invalid: {cause}")
        })?;
        Self::of(text, syntax)
    }

    pub(super) fn of(text: &str, syntax: Syntax) -> Result<Self> {
        let mut template = Self {
            text: text.to_owned(),
            syntax: Arc::new(syntax),
            columns: vec![],
        };
        for (at, placeholder) in template.syntax.placeholders.iter().enumerate() {
            let data_type = template.implied_type(at).unwrap_or(DataType::Utf8);
            template.columns.push(PartitionColumn::declared(
                &placeholder.name,
                &data_type,
                None,
            )?);
        }
        Ok(template)
    }

    pub(crate) fn implied_type(&self, column: usize) -> Option<DataType> {
        match self.form(column) {
            Form::Plain => None,
            Form::Padded(_) => Some(DataType::Int64),
            Form::Date(pieces) if finest(pieces) <= DAY => Some(DataType::Date32),
            Form::Date(_) => Some(DataType::Timestamp(TimeUnit::Nanosecond, None)),
        }
    }

    pub(crate) fn with_columns(mut self, columns: Vec<PartitionColumn>) -> Result<Self> {
        for (at, column) in columns.iter().enumerate() {
            let plain = value_type(&column.data_type);
            let is_date = matches!(
                plain,
                DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)
            );
            let fits = match self.form(at) {
                Form::Plain => true,
                Form::Padded(_) => plain.is_integer() || plain.is_string(),
                Form::Date(_) => plain.is_integer() || plain.is_string() || is_date,
            };
            if !fits {
                let (name, text) = (&column.name, &self.text);
                return plan_err!("'dpp.path_template' '{text}' cannot spell '{name}' as {plain}");
            }
        }
        self.columns = columns;
        Ok(self)
    }

    /// The level on which `column` begins.
    pub(crate) fn level_of(&self, column: usize) -> usize {
        let mut levels = self.syntax.levels.iter();
        levels
            .position(|level| level.values().any(|(at, _)| at == column))
            .unwrap_or(0)
    }

    /// The encoded text of `column` in a `name` on that level.
    pub(crate) fn raw_value<'a>(&self, column: usize, name: &'a str) -> Option<&'a str> {
        let texts = self.syntax.levels[self.level_of(column)].split(name)?;
        texts
            .into_iter()
            .find(|(at, ..)| *at == column)
            .map(|(.., text)| text)
    }

    pub(super) fn form(&self, column: usize) -> &Form {
        &self.syntax.placeholders[column].form
    }

    /// The value that a placeholder without a date pattern has for `raw`.
    pub(super) fn value_of(&self, at: usize, raw: &str) -> Result<ScalarValue, Misfit> {
        let column = &self.columns[at];
        // An inferred integer would refuse the zeros.
        let value = match self.form(at) {
            Form::Padded(_) if raw != DEFAULT_PARTITION => {
                column.convert(raw).ok_or_else(|| {
                    Misfit::Stray(format!("'{raw}' is not a number for '{}'", column.name))
                })?
            }
            _ => column.parse(raw).map_err(Misfit::Value)?,
        };
        match self.only_spelling(at, 0, &value) {
            Some(spelling) if spelling != raw => Err(Misfit::Stray(format!(
                "'{raw}' is not how the template spells that value of '{}', which is '{spelling}'",
                column.name
            ))),
            _ => Ok(value),
        }
    }

    fn date_value(
        &self,
        at: usize,
        pieces: &[DatePiece],
        moment: &NaiveDateTime,
    ) -> Option<ScalarValue> {
        let column = &self.columns[at];
        column.convert(&match value_type(&column.data_type) {
            DataType::Date32 => moment.date().to_string(),
            other if other.is_temporal() => column.text_of_local_time(moment)?,
            _ => Vec::from_iter(pieces.iter().map(|piece| piece.format(moment))).join("/"),
        })
    }

    /// One piece of the text that this crate writes for `value`.
    pub(super) fn spelling(
        &self,
        at: usize,
        piece: usize,
        value: &ScalarValue,
    ) -> Result<Option<String>> {
        let column = &self.columns[at];
        let Some(text) = column.text_of(value)? else {
            return Ok(Some(DEFAULT_PARTITION.to_owned()));
        };
        let plain = value_type(&column.data_type);
        Ok(match self.form(at) {
            Form::Padded(width) if plain.is_integer() => {
                text.parse::<i128>().ok().map(|n| format!("{n:0width$}"))
            }
            Form::Plain | Form::Padded(_) => {
                let first = self.syntax.levels[self.level_of(at)].parts.first();
                let starts_name =
                    matches!(first, Some(Part::Value { column, .. }) if *column == at);
                Some(encode_value(Some(&text), starts_name))
            }
            Form::Date(pieces) if plain.is_temporal() => {
                column.local_time(value).map(|t| pieces[piece].format(&t))
            }
            Form::Date(_) => text.split('/').nth(piece).map(str::to_owned),
        })
    }

    /// The spelling of `value`, if every writer has to use it.
    fn only_spelling(&self, at: usize, piece: usize, value: &ScalarValue) -> Option<String> {
        let column = &self.columns[at];
        let spelling = self.spelling(at, piece, value).ok()??;
        let has_one = match (self.form(at), value_type(&column.data_type)) {
            // All the hours of a day give one date.
            (Form::Date(pieces), DataType::Date32) => finest(pieces) <= DAY,
            (Form::Date(_), _) => true,
            // Some writers spell it `NULL`.
            (Form::Plain, plain) if value.is_null() => plain.is_string(),
            _ if value.is_null() => true,
            (_, DataType::Date32) => !column.has_short_dates,
            // Writers disagree on which other characters to escape.
            (_, plain) if plain.is_string() => spelling
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)),
            (_, plain) => plain.is_integer(),
        };
        has_one.then_some(spelling)
    }

    pub(super) fn enter_date(
        &self,
        position: &mut Position,
        at: usize,
        pieces: &[DatePiece],
        piece: usize,
        text: &str,
    ) -> Option<()> {
        let is_null = text == DEFAULT_PARTITION;
        (piece == 0 || is_null == position.date.is_null).then_some(())?;
        if !is_null {
            position.date = pieces[piece].read(text, position.date)?;
        }
        position.date.is_null = is_null;
        if piece + 1 == pieces.len() {
            let date = std::mem::take(&mut position.date);
            position.values.push(self.completed(at, pieces, &date)?);
        }
        Some(())
    }

    fn completed(&self, at: usize, pieces: &[DatePiece], date: &DateFields) -> Option<ScalarValue> {
        match date.is_null {
            true => ScalarValue::try_new_null(&self.columns[at].data_type).ok(),
            false => self.date_value(at, pieces, &date.earliest()?),
        }
    }
}

impl Grammar for Template {
    fn columns(&self) -> &[PartitionColumn] {
        &self.columns
    }

    fn depth(&self) -> usize {
        self.syntax.levels.len()
    }

    fn enter(&self, position: &mut Position, name: &str) -> Result<(), Misfit> {
        let expected = || self.expected(position.depth);
        let misfit = || {
            Misfit::Stray(format!(
                "it is under '{name}', where {} was expected",
                expected()
            ))
        };
        let texts = self.syntax.levels[position.depth]
            .split(name)
            .ok_or_else(misfit)?;
        let mut inner = position.clone();
        for (column, piece, text) in texts {
            match self.form(column) {
                Form::Date(pieces) => self
                    .enter_date(&mut inner, column, pieces, piece, text)
                    .ok_or_else(misfit)?,
                Form::Plain | Form::Padded(_) => inner.values.push(self.value_of(column, text)?),
            }
        }
        inner.depth += 1;
        *position = inner;
        Ok(())
    }

    fn expected(&self, depth: usize) -> String {
        format!("level {} of the template '{}'", depth + 1, self.text)
    }

    fn advice(&self) -> &'static str {
        "correct the table option 'dpp.path_template'"
    }

    fn spell(&self, values: &[ScalarValue]) -> Result<Vec<String>> {
        let (mut names, mut position) = (vec![], Position::default());
        for level in &self.syntax.levels {
            let mut name = String::new();
            for part in &level.parts {
                name += &match part {
                    Part::Text(text) => text.clone(),
                    Part::Value { column, piece } | Part::Again { column, piece } => self
                        .spelling(*column, *piece, &values[*column])?
                        .unwrap_or_default(),
                };
            }
            if self.enter(&mut position, &name).is_err() {
                break;
            }
            names.push(name);
        }
        // A month has no room for its third day, nor `{n:02}{m:02}` for 100.
        let is_lost = |at: &usize| {
            position
                .values
                .get(*at)
                .is_none_or(|read| *read != values[*at] && read.to_string() != "NaN")
        };
        match (0..values.len()).find(is_lost) {
            None => Ok(names),
            Some(at) => exec_err!(
                "The value '{}' of partition column '{}' does not fit the template '{}'",
                values[at],
                self.columns[at].name,
                self.text
            ),
        }
    }

    /// Whether nothing bounds the number of names at `depth`.
    fn may_be_wide(&self, depth: usize) -> bool {
        let is_wide = |(column, piece): (usize, usize)| match self.form(column) {
            Form::Plain => true,
            Form::Padded(width) => *width > 3,
            Form::Date(pieces) => pieces[piece].fields.len() > 2,
        };
        self.syntax
            .levels
            .get(depth)
            .is_some_and(|level| level.values().any(is_wide))
    }

    fn can_name_directories(&self) -> bool {
        true
    }

    fn names(
        &self,
        depth: usize,
        wanted: &dyn Fn(usize) -> Option<Vec<ScalarValue>>,
    ) -> Option<Vec<String>> {
        let mut names = vec![String::new()];
        for part in &self.syntax.levels[depth].parts {
            let mut texts = match part {
                Part::Text(text) => vec![text.clone()],
                Part::Again { .. } => return None,
                Part::Value { column, piece } => {
                    let values = wanted(*column)?.into_iter();
                    values
                        .map(|value| self.only_spelling(*column, *piece, &value))
                        .collect::<Option<_>>()?
                }
            };
            texts.sort_unstable();
            texts.dedup();
            (names.len() * texts.len() <= MAX_NAMES).then_some(())?;
            let longer = names
                .iter()
                .flat_map(|name| texts.iter().map(move |text| format!("{name}{text}")));
            names = longer.collect();
        }
        // `10` and `15` spell the same name as `101` and `5`.
        names.sort_unstable();
        names.dedup();
        Some(names)
    }

    fn possible_values(&self, position: &Position) -> Option<Vec<ScalarValue>> {
        let (at, date) = (position.values.len(), &position.date);
        let Form::Date(pieces) = self.form((!date.is_unknown()).then_some(at)?) else {
            return None;
        };
        if date.is_null {
            return Some(vec![self.completed(at, pieces, date)?]);
        }
        let moments = date.completions(finest(pieces))?.into_iter();
        Some(
            moments
                .filter_map(|moment| self.date_value(at, pieces, &moment))
                .collect(),
        )
    }

    fn template(&self) -> Option<&str> {
        Some(&self.text)
    }
}

fn finest(pieces: &[DatePiece]) -> usize {
    pieces
        .iter()
        .flat_map(|piece| piece.fields.iter().copied())
        .max()
        .unwrap_or(0)
}
