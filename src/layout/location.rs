//! Where a table is.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, exec_err, plan_datafusion_err, plan_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::ObjectStore;
use object_store::path::Path;
use url::Url;

/// A table's root. It prints without the parts of a URL that can hold credentials.
#[derive(Clone)]
pub(crate) struct Location(ListingTableUrl);

impl Location {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        // An existing folder is taken literally, even if its name looks like a pattern.
        let folder = std::path::absolute(text).ok().filter(|path| path.is_dir());
        let folder = folder.and_then(|path| Url::from_directory_path(path).ok());
        let url = ListingTableUrl::parse(folder.as_ref().map_or(text, Url::as_str))?;
        if url.get_glob().is_some() {
            return plan_err!("A partitioned table needs a directory, not the pattern {text}");
        }
        Ok(Self(url))
    }

    pub(crate) fn url(&self) -> &ListingTableUrl {
        &self.0
    }

    pub(crate) fn root(&self) -> &Path {
        self.0.prefix()
    }

    pub(crate) fn is_local(&self) -> bool {
        self.0.scheme() == "file"
    }

    pub(crate) fn store(&self, runtime: &RuntimeEnv) -> Result<Arc<dyn ObjectStore>> {
        // The registry's own message would quote the whole URL.
        runtime.object_store(&self.0).map_err(|_| {
            plan_datafusion_err!(
                "No object store is registered for {self}; see RuntimeEnv::register_object_store"
            )
        })
    }

    /// A path in this store, as its user would write it.
    pub(crate) fn describe(&self, path: &Path) -> String {
        let url = self.0.get_url();
        match url.scheme() {
            "file" => format!("/{path}"),
            scheme => format!("{scheme}://{}/{path}", url.host_str().unwrap_or_default()),
        }
    }

    /// Explains an empty listing. Only a disk can tell a missing folder from an empty one.
    pub(crate) fn check_exists(&self) -> Result<()> {
        match self.0.get_url().to_file_path() {
            Ok(path) if self.is_local() && !path.exists() => {
                exec_err!("The table location {self} does not exist")
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(self.root()))
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
