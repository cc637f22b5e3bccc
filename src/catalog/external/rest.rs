//! Iceberg's REST protocol.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{Result, not_impl_err, plan_datafusion_err};
use futures::FutureExt;
use http::StatusCode;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::value::RawValue;
use url::Url;

use super::rest_login::{HEADER, Login};
use super::service::Service;
use super::terms::{Properties, TableName};
use super::vended::{Grant, StorageCredential, VendedStores};
use crate::index::FileIndex;
use crate::index::open_described_iceberg;
use crate::io::{CloudStores, Location};

pub(super) struct Rest {
    login: Login,
    /// It ends in `v1` and the catalog's prefix.
    base: Url,
    config: Config,
    /// What stands between the levels of a namespace.
    separator: String,
    /// The namespaces at the top, in whose names a dot divides nothing.
    top_level: Mutex<Vec<String>>,
    stores: Arc<CloudStores>,
}

impl fmt::Debug for Rest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rest({})", self.base)
    }
}

/// The catalog's settings for its clients: those that yield to the user's, and those that do not.
#[derive(Deserialize)]
struct Config {
    defaults: Option<Properties>,
    overrides: Option<Properties>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct LoadedTable {
    metadata: Box<RawValue>,
    config: Option<Properties>,
    storage_credentials: Option<Vec<StorageCredential>>,
}

impl PartialEq for LoadedTable {
    fn eq(&self, other: &Self) -> bool {
        self.metadata.get() == other.metadata.get()
            && self.config == other.config
            && self.storage_credentials == other.storage_credentials
    }
}

/// It holds credentials.
impl fmt::Debug for LoadedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadedTable").finish_non_exhaustive()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Page {
    namespaces: Option<Vec<Vec<String>>>,
    identifiers: Option<Vec<Identifier>>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Identifier {
    name: String,
}

fn below<'a>(url: &Url, names: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(names);
    }
    url
}

impl Rest {
    pub(super) async fn connect(
        url: Url,
        options: Properties,
        stores: Arc<CloudStores>,
    ) -> Result<Self> {
        let mut login = Login::at(
            &url,
            below(&url, ["v1", "oauth", "tokens"]),
            options,
            &stores,
        )
        .await?;
        let mut settings = below(&url, ["v1", "config"]);
        if let Some(warehouse) = login.options.get("warehouse") {
            settings
                .query_pairs_mut()
                .append_pair("warehouse", warehouse);
        }
        let config: Config = login.http.parse(&login.get(&settings, false).await?)?;
        let layers = [
            config.defaults.as_ref(),
            Some(&login.options),
            config.overrides.as_ref(),
        ];
        let all = layers
            .into_iter()
            .flatten()
            .flatten()
            .filter(|(_, value)| !value.is_empty());
        let all =
            Properties::from_iter(all.map(|(key, value)| (key.to_lowercase(), value.clone())));
        login.options.extend(
            all.clone()
                .into_iter()
                .filter(|(key, _)| key.starts_with(HEADER)),
        );

        // A catalog may send its clients elsewhere, but not out of TLS.
        let moved = config
            .overrides
            .as_ref()
            .and_then(|overrides| Url::parse(overrides.get("uri")?).ok());
        let moved =
            moved.filter(|moved| moved.scheme() == url.scheme() && moved.password().is_none());
        let mut base = below(&moved.unwrap_or(url), ["v1"]);
        // The prefix and the separator are pieces of a URL, and so escaped already.
        base.set_path(&format!(
            "{}/{}",
            base.path(),
            all.get("prefix")
                .map_or("", |prefix| prefix.trim_matches('/'))
        ));
        let separator =
            percent_decode_str(all.get("namespace-separator").map_or("%1F", String::as_str));
        Ok(Self {
            separator: separator.decode_utf8_lossy().into_owned(),
            top_level: Mutex::default(),
            login,
            base,
            config,
            stores,
        })
    }

    /// What the catalog hands out for the stores of `table`.
    fn grant(&self, table: &LoadedTable) -> Grant {
        let layers = [&self.config.overrides, &table.config]
            .into_iter()
            .flatten()
            .flatten();
        Grant {
            defaults: self.config.defaults.clone().unwrap_or_default(),
            config: layers
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            credentials: table.storage_credentials.clone().unwrap_or_default(),
        }
    }

    async fn names(&self, url: Url) -> Result<Vec<String>> {
        let (mut names, mut tokens, mut next) = (vec![], HashSet::new(), url.clone());
        loop {
            let page: Page = self
                .login
                .http
                .parse(&self.login.get(&next, false).await?)?;
            names.extend(
                page.namespaces
                    .into_iter()
                    .flatten()
                    .map(|levels| levels.join(".")),
            );
            names.extend(
                page.identifiers
                    .into_iter()
                    .flatten()
                    .map(|identifier| identifier.name),
            );
            next = url.clone();
            match page.next_page_token.filter(|token| !token.is_empty()) {
                Some(token) if !tokens.insert(token.clone()) => {
                    return Err(self.login.http.endless_pages());
                }
                Some(token) => next.query_pairs_mut().append_pair("pageToken", &token),
                None => return Ok(names),
            };
        }
    }

    fn tables_of(&self, database: &str) -> Url {
        let is_at_top = self.top_level.lock().iter().any(|known| known == database);
        let namespace = database.replace('.', if is_at_top { "." } else { &self.separator });
        below(&self.base, ["namespaces", &namespace, "tables"])
    }
}

#[async_trait]
impl Service for Rest {
    type Definition = LoadedTable;

    async fn databases(&self) -> Result<Vec<String>> {
        let names = self.names(below(&self.base, ["namespaces"])).await?;
        self.top_level.lock().clone_from(&names);
        Ok(names)
    }

    async fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.names(self.tables_of(database)).await
    }

    async fn definition(&self, name: &TableName) -> Result<Option<LoadedTable>> {
        let url = below(&self.tables_of(&name.database), [name.table.as_str()]);
        let mut reply = self.login.get(&url, true).await?;
        // Some catalogs refuse the table if they have no credentials to hand out with it.
        if matches!(reply.status.as_u16(), 400 | 403 | 406 | 422 | 501) {
            reply = self.login.get(&url, false).await?;
        }
        (reply.status != StatusCode::NOT_FOUND)
            .then(|| self.login.http.parse(&reply))
            .transpose()
    }

    async fn open(
        self: Arc<Self>,
        name: &TableName,
        table: &LoadedTable,
        session: &dyn Session,
    ) -> Result<Arc<dyn FileIndex>> {
        let grant = self.grant(table);
        if grant
            .get("scan-planning-mode")
            .is_some_and(|mode| mode.eq_ignore_ascii_case("server"))
        {
            return not_impl_err!(
                "Only its catalog may plan its scans, which may hide rows or columns. Read it with an engine that asks for that"
            );
        }
        let (this, name) = (Arc::downgrade(&self), name.clone());
        let renew = move || {
            let (this, name) = (this.upgrade(), name.clone());
            async move {
                let gone = || {
                    plan_datafusion_err!(
                        "The credentials for {name} have expired, and its catalog no longer has it"
                    )
                };
                let this = this.ok_or_else(gone)?;
                Ok(this.grant(&this.definition(&name).await?.ok_or_else(gone)?))
            }
            .boxed()
        };
        // The catalog may know its store by a name that only its own network has, so the user's endpoint wins.
        let has_endpoint = self
            .stores
            .aws_login()
            .await
            .is_ok_and(|login| login.endpoint("s3").is_some());
        let locate = |address: &str| {
            let stores = VendedStores::of(
                address,
                grant,
                Box::new(renew),
                Arc::clone(&self.stores),
                has_endpoint,
            );
            Location::at_address(address, stores)
        };
        open_described_iceberg(session, table.metadata.get().as_bytes(), locate).await
    }
}
