//! Reads a name by a template whose values are known, as those of a projection are.
//!
//! `live-eu-west` has two readings by `{stage}-{zone}`. If `live-eu` is no stage, one of them is left.

use datafusion::common::{Result, ScalarValue, not_impl_datafusion_err};

use super::grammar::Template;
use super::syntax::{Form, Part, Syntax};
use crate::index::directories::layout::directory::{Misfit, Position};

/// The most texts that are tried as values for one name.
const MOST_TRIALS: usize = 100_000;

impl Template {
    /// A template that may have several placeholders in one name, and one placeholder several times.
    pub(crate) fn parse_projected(text: &str) -> Result<Self> {
        let syntax = Syntax::parse(text, true).map_err(|cause| {
            not_impl_datafusion_err!("Its 'storage.location.template' cannot be followed: {cause}")
        })?;
        Self::of(text, syntax)
    }

    /// Moves `position` into the directory `name`, if that has one reading in which each column `admits` its value.
    pub(crate) fn enter_admitted(
        &self,
        position: &mut Position,
        name: &str,
        admits: &dyn Fn(usize, &ScalarValue) -> bool,
    ) -> Result<(), Misfit> {
        let mut waiting = vec![(
            &self.syntax.levels[position.depth].parts[..],
            name,
            position.clone(),
        )];
        let (mut readings, mut trials) = (vec![], 0);
        while let Some((parts, rest, so_far)) = waiting.pop() {
            match parts {
                [] => readings.extend(rest.is_empty().then_some(so_far)),
                [Part::Text(text), parts @ ..] => {
                    waiting.extend(rest.strip_prefix(text).map(|rest| (parts, rest, so_far)))
                }
                [part, parts @ ..] => {
                    let may_end = |end: &usize| match parts.first() {
                        None => *end == rest.len(),
                        Some(Part::Text(text)) => {
                            rest.get(*end..).is_some_and(|rest| rest.starts_with(text))
                        }
                        Some(_) => rest.is_char_boundary(*end),
                    };
                    for (text, rest) in (1..=rest.len())
                        .filter(may_end)
                        .map(|end| rest.split_at(end))
                    {
                        let is_admitted = |next: &Position| {
                            (so_far.values.len()..next.values.len())
                                .all(|at| admits(at, &next.values[at]))
                        };
                        waiting.extend(
                            self.after(&so_far, part, text)
                                .filter(is_admitted)
                                .map(|next| (parts, rest, next)),
                        );
                        trials += 1;
                    }
                }
            }
            if readings.len() > 1 || trials > MOST_TRIALS {
                return Err(Misfit::Value(format!(
                    "'{name}' can be read in several ways"
                )));
            }
        }
        *position = readings
            .pop()
            .ok_or_else(|| Misfit::Stray(format!("'{name}' is not projected")))?;
        position.depth += 1;
        Ok(())
    }

    /// `position` once `text` has been read for the placeholder `part`.
    fn after(&self, position: &Position, part: &Part, text: &str) -> Option<Position> {
        let (Part::Value { column, piece } | Part::Again { column, piece }) = *part else {
            return None;
        };
        let mut next = position.clone();
        match (position.values.get(column), self.form(column)) {
            (None, Form::Date(pieces)) => {
                self.enter_date(&mut next, column, pieces, piece, text)?
            }
            (None, _) => next.values.push(self.value_of(column, text).ok()?),
            (Some(known), Form::Date(_)) => {
                (self.spelling(column, piece, known).ok()?? == text).then_some(())?
            }
            (Some(known), _) => (self.value_of(column, text).ok()? == *known).then_some(())?,
        }
        Some(next)
    }
}
