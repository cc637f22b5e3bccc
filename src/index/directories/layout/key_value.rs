//! Hive's `key=value` directories.

use datafusion::common::{Result, ScalarValue, plan_err};

use super::column::PartitionColumn;
use super::directory::{Misfit, Position};
use super::grammar::Grammar;
use super::name::{encode, encode_value, split};
use crate::names::same_name;

#[derive(Debug, Default)]
pub(crate) struct KeyValue {
    pub(crate) columns: Vec<PartitionColumn>,
    /// The levels that a glob passes through, whose names mean nothing.
    pub(crate) plain_levels: Vec<usize>,
    /// Whether deeper `key=value` folders are plain ones, as when the user named the levels.
    pub(crate) is_complete: bool,
}

impl Grammar for KeyValue {
    fn columns(&self) -> &[PartitionColumn] {
        &self.columns
    }

    fn depth(&self) -> usize {
        self.columns.len() + self.plain_levels.len()
    }

    fn enter(&self, position: &mut Position, name: &str) -> Result<(), Misfit> {
        if !self.plain_levels.contains(&position.depth) {
            let column = &self.columns[position.values.len()];
            let raw = split(name).filter(|(key, _)| same_name(key, &column.name));
            let (_, raw) = raw.ok_or_else(|| {
                let expected = self.expected(position.depth);
                Misfit::Stray(format!(
                    "it is under '{name}', where {expected} was expected"
                ))
            })?;
            position
                .values
                .push(column.parse(raw).map_err(Misfit::Value)?);
        }
        position.depth += 1;
        Ok(())
    }

    fn expected(&self, depth: usize) -> String {
        let column = depth - self.plain_levels.partition_point(|level| *level < depth);
        match self.plain_levels.contains(&depth) {
            true => "a folder".to_owned(),
            false => format!("a '{}=…' directory", self.columns[column].name),
        }
    }

    fn advice(&self) -> &'static str {
        "name the levels with PARTITIONED BY, describe other names than key=value with the table \
         option 'dpp.path_template'"
    }

    fn is_plain_level(&self, depth: usize) -> bool {
        self.plain_levels.contains(&depth)
    }

    fn check_subfolder(&self, name: &str) -> Result<(), Misfit> {
        match split(name).filter(|_| !self.is_complete) {
            None => Ok(()),
            Some(_) => Err(Misfit::Stray(format!(
                "it is under '{name}', a partition level that the sampled files lack"
            ))),
        }
    }

    fn spell(&self, values: &[ScalarValue]) -> Result<Vec<String>> {
        if !self.plain_levels.is_empty() {
            return plan_err!("A glob does not tell which folder to write into");
        }
        let name = |(column, value): (&PartitionColumn, _)| {
            let key = encode(&column.key, column.key.starts_with('.'));
            Ok(format!(
                "{key}={}",
                encode_value(column.text_of(value)?.as_deref(), false)
            ))
        };
        self.columns.iter().zip(values).map(name).collect()
    }
}
