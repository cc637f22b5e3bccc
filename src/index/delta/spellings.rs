//! A log may name one file in several ways: as `a.parquet`, `/lake/t/a.parquet` or `file:///lake/t/a.parquet`.
//!
//! Spark takes them all for one. The kernel compares their text, and so keeps a file that was removed under another.

use std::borrow::Cow;
use std::collections::HashMap;

use object_store::path::Path;
use serde::Deserialize;
use url::Url;

/// For each file, the versions that have added or removed it, among the commits that have been read.
#[derive(Debug, Default)]
pub(super) struct Spellings(HashMap<Path, Vec<Mention>>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Mention {
    version: u64,
    /// One commit removes and adds a file whose deleted rows it changes. The addition then counts.
    is_added: bool,
    spelling: String,
}

#[derive(Deserialize)]
struct Action<'a> {
    #[serde(borrow)]
    add: Option<Named<'a>>,
    #[serde(borrow)]
    remove: Option<Named<'a>>,
}

#[derive(Deserialize)]
struct Named<'a> {
    #[serde(borrow)]
    path: Cow<'a, str>,
}

impl Spellings {
    /// Notes the files in the `text` of a commit. Whatever is wrong with it, the kernel reports.
    pub(super) fn note(&mut self, root: &Url, version: u64, text: &[u8]) {
        for action in serde_json::Deserializer::from_slice(text)
            .into_iter::<Action>()
            .map_while(Result::ok)
        {
            let is_added = action.add.is_some();
            if let Some(Named { path }) = action.add.or(action.remove)
                && let Some(file) = root
                    .join(&path)
                    .ok()
                    .and_then(|url| Path::from_url_path(url.path()).ok())
            {
                self.0.entry(file).or_default().push(Mention {
                    version,
                    is_added,
                    spelling: path.into_owned(),
                });
            }
        }
    }

    /// Whether the last word on a `file` that the kernel keeps at `version` is that it was added with this `spelling`.
    pub(super) fn is_live(&self, file: &Path, spelling: &str, version: u64) -> bool {
        let mentions = self.0.get(file).into_iter().flatten();
        mentions
            .filter(|mention| mention.version <= version)
            .max()
            .is_none_or(|last| last.spelling == spelling)
    }
}
