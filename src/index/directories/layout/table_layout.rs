//! Which paths below a location belong to a table, and what they mean.

use std::sync::Arc;

use datafusion::common::{Result, ScalarValue, exec_err};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::column::PartitionColumn;
use super::directory::{Directory, Misfit, Position};
use super::grammar::Grammar;
use super::managed::{ManagedTable, marked_by, refuse_any};
use super::name::{
    DEFAULT_PARTITION, is_beside_the_data, is_hidden_file, is_hidden_folder, last_name,
};
use crate::io::{Glob, Location};

/// The most folders between a table's root and a file.
pub(crate) const MAX_DEPTH: usize = 64;

/// The table options that choose which files are read.
#[derive(Debug, Clone, Default)]
pub(crate) struct FileChoice {
    pub(crate) extension: String,
    pub(crate) skip_stray_files: bool,
    pub(crate) ignore_table_format: bool,
    /// Whether to pass over folders that are not `key=value`, as a stock table does.
    pub(crate) skip_subfolders: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub(crate) location: Location,
    pub(crate) grammar: Arc<dyn Grammar>,
    pub(crate) choice: FileChoice,
}

impl Layout {
    pub(crate) fn columns(&self) -> &[PartitionColumn] {
        self.grammar.columns()
    }

    pub(crate) fn root(&self) -> Directory {
        Directory {
            path: self.location.root().clone(),
            position: Position::default(),
            guesses: 1,
        }
    }

    /// The names on the way from the root to `path`.
    pub(crate) fn names_of<'a>(
        &self,
        path: &'a Path,
    ) -> impl DoubleEndedIterator<Item = &'a str> + Clone + use<'a> {
        let relative = path.as_ref().strip_prefix(self.location.root().as_ref());
        relative
            .unwrap_or_default()
            .split('/')
            .filter(|name| !name.is_empty())
    }

    /// Whether a folder that a listing showed may hold data.
    pub(crate) fn is_searched(&self, folder: &Path) -> Result<bool> {
        refuse_any(self.format_marked_by(folder, false))?;
        let is_chosen = |glob: &Glob| glob.may_match_below(self.names_of(folder));
        Ok(!folder.is_root()
            && !self.is_hidden(last_name(folder))
            && self.location.glob().is_none_or(is_chosen))
    }

    /// Whether every folder from below `start` down to `folder` is searched.
    pub(crate) fn is_reached(&self, start: &Path, folder: &Path) -> Result<bool> {
        if folder.as_ref().len() <= start.as_ref().len() {
            return Ok(true);
        }
        Ok(
            self.is_reached(start, &folder.parent().unwrap_or_default())?
                && self.is_searched(folder)?,
        )
    }

    /// The directory of the last level that `path` lies in, at any depth.
    pub(crate) fn partition_directory<'a>(&self, path: &'a Path) -> Option<&'a str> {
        let (root, path) = (self.location.root().as_ref(), path.as_ref());
        let Some(levels) = self.grammar.depth().checked_sub(1) else {
            return path.get(..root.len());
        };
        let start = root.len() + usize::from(!root.is_empty());
        let (end, _) = path.get(start..)?.match_indices('/').nth(levels)?;
        Some(&path[..start + end])
    }

    /// Whether a file holds rows of the table, wherever it may lie.
    pub(crate) fn is_data(&self, file: &ObjectMeta) -> Result<bool> {
        if self.location.file().is_some() {
            return Ok(file.size > 0);
        }
        refuse_any(self.format_marked_by(&file.location, true))?;
        let mut folders = self.names_of(&file.location);
        let name = folders.next_back().unwrap_or_default();
        let glob = self.location.glob();
        let spells_ending = glob.is_some_and(Glob::spells_ending);
        let has_ending = match self.choice.extension.as_str() {
            "" => spells_ending || !is_beside_the_data(name),
            extension => name.ends_with(extension),
        };
        let is_shown = !is_hidden_file(name)
            || (glob.is_some_and(Glob::spells_hidden_name) && !name.starts_with(".dpp-"));
        Ok(file.size > 0
            && has_ending
            && is_shown
            && !name.is_empty()
            && !folders.any(|folder| self.is_hidden(folder))
            && glob.is_none_or(|glob| glob.matches(self.names_of(&file.location))))
    }

    /// Whether scans would find a file that is written at `path`.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        let glob = self.location.glob();
        self.location.file().is_none() && glob.is_none_or(|glob| glob.matches(self.names_of(path)))
    }

    /// The partition values of a data file below `parent`. `None` if it is stray, and skipped.
    pub(crate) fn values_of(
        &self,
        parent: &Position,
        file: &Path,
    ) -> Result<Option<Vec<ScalarValue>>> {
        let mut folders = self.names_of(file);
        folders.next_back();
        if folders.clone().count() > MAX_DEPTH {
            let file = self.location.describe(file);
            return exec_err!("{file} is more than {MAX_DEPTH} folders deep");
        }
        let (grammar, mut position) = (&self.grammar, parent.clone());
        let mut outcome = folders.skip(parent.depth).try_for_each(|name| {
            match position.depth < grammar.depth() {
                true => grammar.enter(&mut position, name),
                false => grammar.check_subfolder(name),
            }
        });
        if outcome.is_ok() && position.depth < grammar.depth() {
            let expected = grammar.expected(position.depth);
            outcome = Err(Misfit::Stray(format!("it is not inside {expected}")));
        }
        match outcome {
            Ok(()) => Ok(Some(position.values)),
            Err(misfit) => self.reject(file, &misfit).map(|()| None),
        }
    }

    /// Fails for a data file that does not fit, unless the user chose to skip such files.
    pub(crate) fn reject(&self, file: &Path, misfit: &Misfit) -> Result<()> {
        let file = self.location.describe(file);
        match misfit {
            Misfit::Stray(_) if self.choice.skip_stray_files => Ok(()),
            Misfit::Stray(cause) => exec_err!(
                "{file} does not fit the table's layout: {cause}. Move it, {}, or leave such files \
                 out with the table option 'dpp.skip_stray_files'",
                self.grammar.advice()
            ),
            Misfit::Value(cause) => exec_err!("{file} does not fit the table's layout: {cause}"),
        }
    }

    fn is_hidden(&self, folder: &str) -> bool {
        // Under a template, NULL has no key before it.
        let is_null = || self.grammar.template().is_some() && folder.starts_with(DEFAULT_PARTITION);
        (is_hidden_folder(folder) && !is_null())
            || (self.choice.skip_subfolders && !folder.contains('='))
    }

    /// The table format that `path` gives away, unless the user has chosen to ignore it.
    pub(crate) fn format_marked_by(&self, path: &Path, is_file: bool) -> Option<ManagedTable> {
        let marked = || marked_by(&self.location, self.location.root(), path, is_file);
        (!self.choice.ignore_table_format).then(marked)?
    }
}
