//! A folder as a schema: each subfolder and each data file is a table, opened on first use.

use datafusion::execution::runtime_env::RuntimeEnv;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::catalog::{SchemaProvider, Session};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::TableType;
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;
use url::Url;

use super::paths::named_tables;
use super::unopened::{ReportUnopened, UnopenedTable};
use super::weak_session::WeakSession;
use crate::async_method::async_method;
use crate::error::ErrorKind;
use crate::format::stem_of_data_file;
use crate::io::{Lister, Location};
use crate::plan::Provider;
use crate::table::PartitionedListingTable;

#[derive(Debug)]
pub(super) struct Lake {
    session: WeakSession,
    root: Url,
    entries: Mutex<BTreeMap<String, Entry>>,
    /// Every name that a listing has shown, so that a dropped table does not come back.
    listed: Mutex<HashSet<String>>,
    /// The schema that was here before. Tables made with SQL go into it, and win over any entry.
    tables: Arc<dyn SchemaProvider>,
}

#[derive(Debug, Clone, Default)]
struct Entry {
    /// One folder, or all the files of this name.
    urls: Vec<Url>,
    is_folder: bool,
    opened: Option<Provider>,
}

/// Puts the lake at `url` in place of the session's default schema.
pub(crate) async fn register_lake(ctx: &SessionContext, url: &str) -> Result<()> {
    let state = ctx.state();
    let names = &state.config_options().catalog;
    let missing = || plan_datafusion_err!("A lake needs the session's default schema to exist");
    let catalog = named_tables(&state)
        .catalog(&names.default_catalog)
        .ok_or_else(missing)?;
    let tables = catalog.schema(&names.default_schema).ok_or_else(missing)?;
    let lake = Lake::open(ctx, url, tables).await?;
    catalog.register_schema(&names.default_schema, Arc::new(lake))?;
    ctx.register_relation_planner(Arc::new(ReportUnopened))
}

impl Lake {
    async fn open(
        ctx: &SessionContext,
        location: &str,
        tables: Arc<dyn SchemaProvider>,
    ) -> Result<Self> {
        let lake = Self {
            session: WeakSession(ctx.state_weak_ref()),
            root: root_url(location)?,
            entries: Mutex::default(),
            listed: Mutex::default(),
            tables,
        };
        let location = Location::literal(lake.root.clone())?;
        if !lake.list(&ctx.runtime_env()).await? && !location.is_local() {
            let cause = plan_datafusion_err!("The lake {location} does not exist, or is empty");
            return Err(ErrorKind::TableNotFound.at(location, cause));
        }
        Ok(lake)
    }

    /// Adds the tables that have appeared since the last listing. Returns whether the folder has anything.
    pub(super) async fn list(&self, runtime: &RuntimeEnv) -> Result<bool> {
        let (root, location) = (&self.root, Location::literal(self.root.clone())?);
        let listing = Lister::new(location.store(runtime)?, &location)
            .children(location.root())
            .await?;
        let child = |segments: &[&str]| {
            let mut url = root.clone();
            if let Ok(mut path) = url.path_segments_mut() {
                path.pop_if_empty().extend(segments);
            }
            // A name's own star is no wildcard.
            url.set_path(&url.path().replace('*', "%2A"));
            url
        };
        let is_shown = |name: &&str| !name.starts_with(['.', '_']);
        let mut entries = BTreeMap::<String, Entry>::new();
        for file in listing
            .objects
            .iter()
            .filter_map(|file| file.location.filename())
            .filter(is_shown)
        {
            if let Some(stem) = stem_of_data_file(file) {
                entries
                    .entry(stem.to_owned())
                    .or_default()
                    .urls
                    .push(child(&[file]));
            }
        }
        let folders: Vec<_> = listing
            .common_prefixes
            .iter()
            .filter_map(|path| path.filename())
            .filter(is_shown)
            .collect();
        for folder in folders {
            let entry = Entry {
                urls: vec![child(&[folder, ""])],
                is_folder: true,
                opened: None,
            };
            entries.insert(folder.to_owned(), entry);
        }
        entries.retain(|name, _| self.listed.lock().insert(name.clone()));
        self.entries.lock().extend(entries);
        Ok(!listing.common_prefixes.is_empty() || !listing.objects.is_empty())
    }

    /// The entry that `name` stands for. SQL folds names to lower case, so `sales` finds `Sales` if
    /// no other is like it. A folder comes before a file.
    fn entry(&self, name: &str) -> Option<(String, Entry)> {
        let entries = self.entries.lock();
        [true, false].into_iter().find_map(|is_folder| {
            let of_kind = || {
                entries
                    .iter()
                    .filter(|(_, entry)| entry.is_folder == is_folder)
            };
            let alike: Vec<_> = of_kind()
                .filter(|(known, _)| known.to_lowercase() == name)
                .collect();
            let only = alike.first().copied().filter(|_| alike.len() == 1);
            let (known, entry) = of_kind().find(|(known, _)| *known == name).or(only)?;
            Some((known.clone(), entry.clone()))
        })
    }

    /// The registered table that `name` stands for. As with the entries, `sales` finds `Sales`.
    fn registered(&self, name: &str) -> Option<String> {
        if self.tables.table_exist(name) {
            return Some(name.to_owned());
        }
        let mut alike = self.tables.table_names();
        alike.retain(|known| known.to_lowercase() == name);
        alike
            .pop()
            .filter(|_| alike.is_empty() && !self.entries.lock().contains_key(name))
    }

    /// The table's own spelling of `name`: `Sales`, perhaps, for `sales`.
    pub(super) fn spelling(&self, name: &str) -> Option<String> {
        self.registered(name).or_else(|| Some(self.entry(name)?.0))
    }

    /// The table `name`. If it is not open yet, it is opened for the statement of `session`, if one is given.
    pub(super) async fn table_for(
        &self,
        name: &str,
        session: Option<&dyn Session>,
    ) -> Result<Option<Provider>> {
        if let Some(name) = self.registered(name) {
            return self.tables.table(&name).await;
        }
        // A `COPY`, or another program, may have started the table since. A path or a function is none.
        if self.entry(name).is_none() && !name.contains(['/', '.']) {
            let state = self.session.state()?;
            if !state.table_functions().contains_key(name) {
                self.list(state.runtime_env()).await?;
            }
        }
        let Some((name, entry)) = self.entry(name) else {
            return self.tables.table(name).await;
        };
        if entry.opened.is_some() {
            return Ok(entry.opened);
        }
        let table = match session {
            Some(session) => self.open_entry(&name, &entry, session).await,
            None => self.open_entry(&name, &entry, &self.session.state()?).await,
        };
        Ok(Some(table.unwrap_or_else(|error| {
            Arc::new(UnopenedTable(Arc::new(error)))
        })))
    }

    async fn open_entry(
        &self,
        name: &str,
        entry: &Entry,
        session: &dyn Session,
    ) -> Result<Provider> {
        let [url] = &entry.urls[..] else {
            let files = entry
                .urls
                .iter()
                .filter_map(|url| url.path_segments()?.next_back());
            return plan_err!(
                "The table '{name}' could be any of the lake's files {}. Name one by its path",
                Vec::from_iter(files).join(" and ")
            );
        };
        let table: Provider = Arc::new(PartitionedListingTable::open(session, url).await?);
        Ok(match self.entries.lock().get_mut(name) {
            Some(entry) => Arc::clone(entry.opened.get_or_insert(table)),
            None => table,
        })
    }

    async fn find_table(&self, name: &str) -> Result<Option<Provider>> {
        self.table_for(name, None).await
    }

    async fn type_of(&self, name: &str) -> Result<Option<TableType>> {
        let made = self.tables.table_type(name).await?;
        Ok(made.or(self.entries.lock().get(name).map(|_| TableType::Base)))
    }
}

fn root_url(location: &str) -> Result<Url> {
    let path = match Url::parse(location) {
        Ok(url) if url.scheme() == "file" => {
            url.to_file_path().unwrap_or_else(|()| location.into())
        }
        Ok(url) if url.has_host() => return Ok(url),
        _ if location.contains("://") => {
            return plan_err!("The lake's location is not a valid URL");
        }
        _ => location.into(),
    };
    let folder = path.canonicalize().ok().filter(|path| path.is_dir());
    (folder.and_then(|path| Url::from_directory_path(path).ok())).ok_or_else(|| {
        let cause = plan_datafusion_err!("The lake {location} does not exist, or is not a folder");
        ErrorKind::TableNotFound.at(location, cause)
    })
}

impl SchemaProvider for Lake {
    fn table_names(&self) -> Vec<String> {
        let mut names = self.tables.table_names();
        names.extend(self.entries.lock().keys().cloned());
        names.sort();
        names.dedup();
        names
    }

    async_method! {
        fn table<'n>(name: &'n str) -> Result<Option<Provider>>,
        for Lake => find_table
    }

    async_method! {
        fn table_type<'n>(name: &'n str) -> Result<Option<TableType>>,
        for Lake => type_of
    }

    fn register_table(&self, name: String, table: Provider) -> Result<Option<Provider>> {
        self.entries.lock().remove(&name);
        self.tables.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Provider>> {
        if let Some(name) = self.registered(name) {
            return self.tables.deregister_table(&name);
        }
        let removed = self
            .entry(name)
            .and_then(|(name, _)| self.entries.lock().remove(&name));
        Ok(removed.and_then(|entry| entry.opened))
    }

    /// False for a lake's file, so that `CREATE TABLE sales` works beside `sales.csv`.
    fn table_exist(&self, name: &str) -> bool {
        self.registered(name).is_some()
            || self.entry(name).is_some_and(|(_, entry)| entry.is_folder)
    }
}
