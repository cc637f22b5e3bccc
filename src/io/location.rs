//! Where a table is.

use std::fmt;
use std::sync::Arc;

use datafusion::common::DataFusionError;
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::ObjectStore;
use object_store::path::Path;
use url::Url;

use super::glob::{Glob, first_wildcard};
use super::secrets::{Secrets, WithoutSecrets};
use crate::error::ErrorKind;
use crate::settings::DppOptions;

/// A table's root. It prints without the parts of a URL that can hold credentials.
#[derive(Clone)]
pub(crate) struct Location {
    /// The folder, or the one file. With a glob, the folder above its first wildcard.
    url: ListingTableUrl,
    glob: Option<Glob>,
    /// Set if the location is a single file: the folder that holds it.
    folder_of_file: Option<Path>,
    /// Stores with the credentials that a catalog handed out, which take the place of the session's.
    pub(super) own_stores: Option<Arc<dyn ObjectStoreRegistry>>,
}

impl Location {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let is_on_disk = |path: &std::path::PathBuf| !text.contains("://") && path.exists();
        let (fixed, glob) = match std::path::absolute(text).ok().filter(is_on_disk) {
            // An existing name is taken literally, even if it looks like a pattern.
            Some(path) => {
                let url = if path.is_dir() {
                    Url::from_directory_path(path)
                } else {
                    Url::from_file_path(path)
                };
                (url.map_or(text.to_owned(), String::from), None)
            }
            None => split_pattern(text),
        };
        // The fixed part may be an existing folder with brackets in its name.
        let url = match glob {
            Some(_) => Self::parse(&fixed)?.url,
            None => ListingTableUrl::parse(fixed)?,
        };
        Ok(Self {
            url,
            glob: glob.map(Glob::parse).transpose()?,
            folder_of_file: None,
            own_stores: None,
        })
    }

    /// A URL in which nothing is a wildcard.
    pub(crate) fn literal(url: Url) -> Result<Self> {
        Ok(Self {
            url: ListingTableUrl::try_new(url, None)?,
            glob: None,
            folder_of_file: None,
            own_stores: None,
        })
    }

    /// The same location, taken as the name of one file.
    pub(crate) fn into_file(mut self) -> Self {
        self.folder_of_file = Some(self.url.prefix().parent().unwrap_or_default());
        self
    }

    pub(crate) fn url(&self) -> &ListingTableUrl {
        &self.url
    }

    /// The folder from which paths are interpreted.
    pub(crate) fn root(&self) -> &Path {
        self.folder_of_file.as_ref().unwrap_or(self.url.prefix())
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        self.folder_of_file.is_some().then(|| self.url.prefix())
    }

    pub(crate) fn glob(&self) -> Option<&Glob> {
        self.glob.as_ref()
    }

    /// The last name in the location, before any wildcard.
    pub(crate) fn name(&self) -> &str {
        self.url.prefix().filename().unwrap_or("/")
    }

    pub(crate) fn is_local(&self) -> bool {
        self.url.scheme() == "file"
    }

    /// The store, by one name for all its spellings.
    pub(crate) fn store_name(&self) -> String {
        let url = self.url.get_url();
        let scheme = match url.scheme() {
            "s3a" | "s3n" => "s3",
            "gcs" => "gs",
            "abfss" => "abfs",
            other => other,
        };
        format!("{scheme}://{}", url.authority())
    }

    /// The store and the path, whatever spelling or link has led to them. It ends with a slash.
    pub(crate) fn resolved(&self) -> String {
        let on_disk = self
            .url
            .get_url()
            .to_file_path()
            .ok()
            .filter(|_| self.is_local());
        let path = match on_disk.and_then(|path| path.canonicalize().ok()) {
            Some(path) => path.display().to_string(),
            None => format!("/{}", self.url.prefix()),
        };
        format!("{}{}/", self.store_name(), path.trim_end_matches('/'))
    }

    /// How many listings to have in flight. Each listing of a disk takes a thread, so few pay there.
    pub(crate) fn list_concurrency(&self, options: &DppOptions) -> usize {
        let most = if self.is_local() { 4 } else { usize::MAX };
        options.list_concurrency.clamp(1, most)
    }

    pub(crate) fn has_own_credentials(&self) -> bool {
        self.own_stores.is_some() && !self.is_local()
    }

    pub(crate) fn store(&self, runtime: &RuntimeEnv) -> Result<Arc<dyn ObjectStore>> {
        if let Some(stores) = self.own_stores.as_ref().filter(|_| !self.is_local()) {
            return stores.get_store(self.url.get_url());
        }
        let store = runtime
            .object_store(self.url.object_store())
            .map_err(|error| {
                let advice =
                    format!("No object store serves {self}; see RuntimeEnv::register_object_store");
                // The stock registry quotes the URL, credentials and all.
                let url = self.url.get_url();
                match url
                    .password()
                    .filter(|secret| error.to_string().contains(secret))
                {
                    Some(_) => plan_datafusion_err!("{advice}"),
                    None => error.context(advice),
                }
            })?;
        Ok(match self.is_local() {
            true => store,
            false => Arc::new(WithoutSecrets(store, Secrets::default())),
        })
    }

    /// A path in this store, as its user would write it.
    pub(crate) fn describe(&self, path: &Path) -> String {
        let url = self.url.get_url();
        match url.scheme() {
            "file" => format!("/{path}"),
            // Here the URL's user is a container, and no secret.
            scheme @ ("abfs" | "abfss") if !url.username().is_empty() => {
                format!(
                    "{scheme}://{}@{}/{path}",
                    url.username(),
                    url.host_str().unwrap_or_default()
                )
            }
            scheme => format!("{scheme}://{}/{path}", url.host_str().unwrap_or_default()),
        }
    }

    /// Explains an empty listing. Only a disk can tell a missing folder from an empty one.
    pub(crate) fn check_exists(&self) -> Result<()> {
        match self.url.get_url().to_file_path() {
            Ok(path) if self.is_local() && !path.exists() => Err(self
                .not_found()
                .context(format!("The table location {self} does not exist"))),
            _ => Ok(()),
        }
    }
    /// The error for a table whose columns are to be inferred, or whose glob must match.
    pub(crate) fn nothing_found(&self) -> DataFusionError {
        self.not_found().context(match self.glob {
            Some(_) => format!("The pattern {self} matches no data file"),
            None => format!(
                "{self} does not exist or has no data files, so its columns cannot be inferred. \
                 Check the location, or declare the schema"
            ),
        })
    }

    /// An error of the kind [`ErrorKind::TableNotFound`].
    fn not_found(&self) -> DataFusionError {
        let source = Box::new(std::io::Error::from(std::io::ErrorKind::NotFound));
        let path = self.to_string();
        ErrorKind::TableNotFound.at(self, object_store::Error::NotFound { path, source }.into())
    }
}

/// `("sales/", Some("*/a.csv"))` for `sales/*/a.csv`.
fn split_pattern(text: &str) -> (String, Option<&str>) {
    let wildcard = match text.split_once("://") {
        None => {
            let mut start = 0;
            text.split_inclusive('/').find_map(|name| {
                start += name.len();
                let is_literal = std::path::Path::new(text[..start].trim_end_matches('/')).exists();
                first_wildcard(&text[start - name.len()..], true)
                    .filter(|at| *at < name.len() && !is_literal)
                    .map(|at| start - name.len() + at)
            })
        }
        // Brackets are common in names, so they are wildcards only beside another.
        Some((scheme, rest)) => {
            let path = without_query(scheme, rest);
            let start = path
                .find('/')
                .filter(|at| first_wildcard(&path[*at..], false).is_some());
            start.and_then(|at| Some(scheme.len() + 3 + at + first_wildcard(&path[at..], true)?))
        }
    };
    // A query may hold a secret, and a glob is printed.
    let text = match text.split_once("://").filter(|_| wildcard.is_some()) {
        Some((scheme, rest)) => &text[..scheme.len() + 3 + without_query(scheme, rest).len()],
        None => text,
    };
    match wildcard.map(|at| text[..at].rfind('/')) {
        None => (text.to_owned(), None),
        Some(None) => ("./".to_owned(), Some(text)),
        Some(Some(slash)) => (text[..=slash].to_owned(), Some(&text[slash + 1..])),
    }
}

/// On the web, any `?` begins a query. Elsewhere only `?name=` does, and `day=1?` is a pattern.
fn without_query<'a>(scheme: &str, rest: &'a str) -> &'a str {
    let begins_query = |at: &usize| {
        let name = rest[at + 1..].split_once('=').map(|(name, _)| name);
        let is_word = |name: &str| {
            name.len() > 1
                && name
                    .chars()
                    .all(|c| c.is_alphanumeric() || "-_".contains(c))
        };
        scheme.starts_with("http") || name.is_some_and(is_word)
    };
    let mut marks = rest.match_indices('?').map(|(at, _)| at);
    &rest[..marks.find(begins_query).unwrap_or(rest.len())]
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(self.url.prefix()))?;
        self.glob
            .iter()
            .try_for_each(|glob| write!(f, "/{}", glob.text))
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
