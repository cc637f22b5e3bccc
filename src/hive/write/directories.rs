//! Finds the directory that a partition has already, however another engine spelled it.
//!
//! With `month=03/day=1` and `month=3/day=2` in a table, 2 March goes into `month=3/day=2`, which
//! exists. 5 March goes into `month=03/day=5`, below the month's first spelling by name.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, ScalarValue, internal_err};
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::layout::{Layout, Lister, Position, child_path};

/// A folder's subfolders by what their names mean.
type Children = HashMap<Position, Vec<Path>>;

pub(super) struct Directories {
    layout: Arc<Layout>,
    lister: Lister,
    listed: Mutex<HashMap<Path, Arc<OnceCell<Children>>>>,
}

impl Directories {
    pub(super) fn new(layout: &Arc<Layout>, lister: Lister) -> Self {
        Self {
            layout: Arc::clone(layout),
            lister,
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
        Ok(children.get(wanted).cloned().unwrap_or_default())
    }

    async fn list(&self, folder: &Path, parent: &Position) -> Result<Children> {
        let mut children = Children::new();
        for path in &self.lister.children(folder).await?.common_prefixes {
            let (mut position, name) = (parent.clone(), path.filename().unwrap_or_default());
            if self.layout.is_searched(path)?
                && self.layout.grammar.enter(&mut position, name).is_ok()
            {
                children.entry(position).or_default().push(path.clone());
            }
        }
        Ok(children)
    }
}
