//! Finds the directory that a partition has already, however another engine spelled it.
//!
//! With `month=03/day=1` and `month=3/day=2` in a table, 2 March goes into `month=3/day=2`, which
//! exists. 5 March goes into `month=03/day=5`, below the month's first spelling by name.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, ScalarValue, exec_err, internal_err};
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::layout::{Layout, Position};
use crate::index::common::KeyOrigins;
use crate::io::{Lister, child_path};

/// A folder's subfolders, keyed by their values in the statement's types. Each has its values in the table's types.
type Children = HashMap<Position, Vec<(Path, Position)>>;

pub(super) struct Placement {
    layout: Arc<Layout>,
    lister: Lister,
    origins: KeyOrigins,
    listed: Mutex<HashMap<Path, Arc<OnceCell<Children>>>>,
}

impl Placement {
    pub(super) fn new(layout: &Arc<Layout>, lister: Lister, origins: KeyOrigins) -> Self {
        Self {
            layout: Arc::clone(layout),
            lister,
            origins,
            listed: Mutex::default(),
        }
    }

    /// The directory for rows with these `values`, and the values that a scan will read from it.
    pub(super) async fn find(&self, values: &[ScalarValue]) -> Result<(Path, Vec<ScalarValue>)> {
        let grammar = &self.layout.grammar;
        let mut spellings = vec![self.layout.location.root().clone()];
        let (mut position, mut may_exist) = (Position::default(), true);
        for name in grammar.spell(values)? {
            let parent = position.clone();
            if grammar.enter(&mut position, &name).is_err() {
                return internal_err!("The directory '{name}' would not read back");
            }
            let has_one_path = spellings.len() == 1
                && self.origins.iter().all(Option::is_none)
                && grammar
                    .names(parent.depth, &|column| Some(vec![values[column].clone()]))
                    .is_some();
            let mut found = vec![];
            if may_exist && !has_one_path {
                for folder in &spellings {
                    found.extend(self.children_at(folder, &parent, &position).await?);
                }
                may_exist = !found.is_empty();
            }
            if found.is_empty() {
                found.push(child_path(spellings.swap_remove(0), &name)?);
            }
            found.sort_unstable();
            spellings = found;
        }
        Ok((spellings.swap_remove(0), position.values))
    }

    async fn children_at(
        &self,
        folder: &Path,
        parent: &Position,
        wanted: &Position,
    ) -> Result<Vec<Path>> {
        let listed = Arc::clone(self.listed.lock().entry(folder.clone()).or_default());
        let children = listed.get_or_try_init(|| self.list(folder, parent)).await?;
        let found = children.get(&self.meaning(wanted)).into_iter().flatten();
        let path = |(path, position): &(Path, Position)| {
            let mut pairs = position
                .values
                .iter()
                .zip(&wanted.values)
                .zip(self.layout.columns());
            match pairs.find(|((stored, given), _)| stored != given) {
                None => Ok(path.clone()),
                Some(((stored, given), column)) => exec_err!(
                    "Partition column '{}' is text, and {} spells {given} as '{stored}'. Give the key as \
                     text in that spelling, or declare the column's type in PARTITIONED BY",
                    column.name,
                    self.layout.location.describe(path)
                ),
            }
        };
        found.map(path).collect()
    }

    /// `position` with its text keys in the types that the statement gave. If it gives integers, `09`
    /// and `9.0` become `9`.
    fn meaning(&self, position: &Position) -> Position {
        let mut position = position.clone();
        for (value, origin) in position.values.iter_mut().zip(&self.origins) {
            let whole = value
                .try_as_str()
                .flatten()
                .and_then(|text| text.split_once('.'));
            let whole = whole
                .filter(|(_, fraction)| fraction.bytes().all(|c| c == b'0'))
                .map(|(whole, _)| ScalarValue::from(whole));
            let typed = |origin| {
                value
                    .cast_to(origin)
                    .ok()
                    .or_else(|| whole?.cast_to(origin).ok())
            };
            if let Some(typed) = origin.as_ref().and_then(typed) {
                *value = typed;
            }
        }
        position
    }

    async fn list(&self, folder: &Path, parent: &Position) -> Result<Children> {
        let mut children = Children::new();
        for path in &self.lister.children(folder).await?.common_prefixes {
            let (mut position, name) = (parent.clone(), path.filename().unwrap_or_default());
            if self.layout.is_searched(path)?
                && self.layout.grammar.enter(&mut position, name).is_ok()
            {
                children
                    .entry(self.meaning(&position))
                    .or_default()
                    .push((path.clone(), position));
            }
        }
        Ok(children)
    }
}
