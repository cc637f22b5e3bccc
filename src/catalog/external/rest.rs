//! Iceberg's REST protocol.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreRegistry;
use http::StatusCode;
use object_store::ClientOptions;
use object_store::client::HttpRequestBody;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use url::{Url, form_urlencoded};

use super::http::{Http, Reply};
use super::service::{Service, TableName};
use crate::index::FileIndex;
use crate::index::open_described_iceberg;
use crate::io::{CloudStores, Location, Renewed, Secrets};

type Properties = BTreeMap<String, String>;

/// What stands between the levels of a namespace.
const LEVEL_SEPARATOR: &str = "\u{1f}";

pub(super) struct Rest {
    http: Arc<Http>,
    /// It ends in `v1` and, once that is known, the catalog's prefix.
    base: Url,
    options: Properties,
    token: Renewed<String, Arc<DataFusionError>>,
    token_url: String,
    /// The namespaces at the top, in whose names a dot divides nothing.
    top_level: Mutex<Vec<String>>,
    stores: Arc<CloudStores>,
}

impl fmt::Debug for Rest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rest({})", self.base)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct LoadedTable {
    metadata: Box<RawValue>,
    config: Option<Properties>,
    storage_credentials: Option<Vec<StorageCredential>>,
}

#[derive(Deserialize, PartialEq)]
struct StorageCredential {
    prefix: String,
    config: Properties,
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
        #[derive(Deserialize)]
        struct Config {
            defaults: Option<Properties>,
            overrides: Option<Properties>,
        }
        let client_secret = options.get("credential").map(|both| {
            both.split_once(':')
                .map_or(both.as_str(), |(_, secret)| secret)
        });
        let secrets = client_secret
            .into_iter()
            .chain(options.get("token").map(String::as_str));
        let secrets = Secrets::among(&Vec::from_iter(
            secrets.map(|secret| ("secret".to_owned(), secret.to_owned())),
        ));
        let base = below(&url, ["v1"]);
        let mut rest = Self {
            http: Arc::new(Http::new(url.as_str(), ClientOptions::new(), secrets)?),
            token_url: options
                .get("oauth2-server-uri")
                .cloned()
                .unwrap_or_else(|| below(&base, ["oauth", "tokens"]).into()),
            token: Renewed::default(),
            top_level: Mutex::default(),
            base,
            options,
            stores,
        };
        let mut url = below(&rest.base, ["config"]);
        if let Some(warehouse) = rest.options.get("warehouse") {
            url.query_pairs_mut().append_pair("warehouse", warehouse);
        }
        let Config {
            defaults,
            overrides,
        } = rest.http.parse(&rest.get(url).await?)?;
        let sources = [overrides.as_ref(), Some(&rest.options), defaults.as_ref()]
            .into_iter()
            .flatten();
        // The prefix is a piece of a URL, and so escaped already.
        let prefix = sources
            .filter_map(|source| source.get("prefix"))
            .find(|prefix| !prefix.is_empty());
        let path = format!(
            "{}/{}",
            rest.base.path(),
            prefix.map_or("", |prefix| prefix.trim_matches('/'))
        );
        rest.base.set_path(&path);
        Ok(rest)
    }

    async fn token(&self) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Granted {
            access_token: String,
            expires_in: Option<u64>,
        }
        let Some(credential) = self.options.get("credential") else {
            return Ok(self
                .options
                .get("token")
                .map(|token| token.trim().to_owned()));
        };
        let ask = || {
            let (id, secret) = credential
                .trim()
                .split_once(':')
                .unwrap_or(("", credential));
            let scope = self.options.get("scope").map_or("catalog", String::as_str);
            let pairs = [
                ("grant_type", "client_credentials"),
                ("client_id", id),
                ("client_secret", secret),
                ("scope", scope),
            ];
            let form = form_urlencoded::Serializer::new(String::new())
                .extend_pairs(pairs.iter().filter(|(_, v)| !v.is_empty()))
                .finish();
            let request = http::Request::post(&self.token_url)
                .header("content-type", "application/x-www-form-urlencoded")
                .body(form.into());
            let http = Arc::clone(&self.http);
            async move {
                let reply = http
                    .send(request.map_err(|error| http.invalid_request(error))?)
                    .await?;
                let granted: Granted = http.parse(&reply)?;
                Ok((
                    granted.access_token,
                    granted.expires_in.map(Duration::from_secs),
                ))
            }
        };
        self.token
            .get(ask)
            .await
            .map(Some)
            .map_err(DataFusionError::Shared)
    }

    async fn get(&self, url: Url) -> Result<Reply> {
        let mut request = http::Request::get(url.as_str())
            .header("x-iceberg-access-delegation", "vended-credentials");
        if let Some(token) = self.token().await? {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        self.http
            .send(
                request
                    .body(HttpRequestBody::empty())
                    .map_err(|error| self.http.invalid_request(error))?,
            )
            .await
    }

    async fn names(&self, url: Url) -> Result<Vec<String>> {
        let (mut names, mut tokens, mut next) = (vec![], HashSet::new(), url.clone());
        loop {
            let page: Page = self.http.parse(&self.get(next).await?)?;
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
                    return Err(self.http.endless_pages());
                }
                Some(token) => next.query_pairs_mut().append_pair("pageToken", &token),
                None => return Ok(names),
            };
        }
    }

    fn tables_of(&self, database: &str) -> Url {
        let is_at_top = self.top_level.lock().iter().any(|known| known == database);
        let namespace = database.replace('.', if is_at_top { "." } else { LEVEL_SEPARATOR });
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
        let reply = self
            .get(below(
                &self.tables_of(&name.database),
                [name.table.as_str()],
            ))
            .await?;
        (reply.status != StatusCode::NOT_FOUND)
            .then(|| self.http.parse(&reply))
            .transpose()
    }

    async fn open(
        self: Arc<Self>,
        _name: &TableName,
        table: &LoadedTable,
        session: &dyn Session,
    ) -> Result<Arc<dyn FileIndex>> {
        // The catalog may know its store by a name that only its own network has, so the user's endpoint wins.
        let has_endpoint = self
            .stores
            .aws_login()
            .await
            .is_ok_and(|login| login.endpoint("s3").is_some());
        let locate = |address: &str| {
            let mut options = table.store_options(address);
            options.retain(|(key, _)| !has_endpoint || key != "aws_endpoint");
            let is_needed = options.iter().any(|(key, _)| key != "aws_region");
            Location::at_address(
                address,
                is_needed.then(|| {
                    Arc::new(self.stores.with_vended(options)) as Arc<dyn ObjectStoreRegistry>
                }),
            )
        };
        open_described_iceberg(session, table.metadata.get().as_bytes(), locate).await
    }
}

impl LoadedTable {
    /// What the catalog hands out for the table at `address`, as options of [`CloudStores`].
    fn store_options(&self, address: &str) -> Vec<(String, String)> {
        let below_scheme =
            |address: &str| address.split_once("://").unwrap_or_default().1.to_owned();
        let credentials = self.storage_credentials.iter().flatten();
        let covering = credentials.filter(|one| {
            format!("{}/", below_scheme(address)).starts_with(&below_scheme(&one.prefix))
        });
        let closest = covering
            .max_by_key(|one| one.prefix.len())
            .map(|one| &one.config);
        let option = |(key, value): (&String, &String)| {
            let name = match key.as_str() {
                "s3.access-key-id" => "aws_access_key_id",
                "s3.secret-access-key" => "aws_secret_access_key",
                "s3.session-token" => "aws_session_token",
                "s3.endpoint" => "aws_endpoint",
                "s3.region" | "client.region" => "aws_region",
                "gcs.oauth2.token" => "google_oauth_token",
                _ if address.contains(&format!("@{}", key.strip_prefix("adls.sas-token.")?)) => {
                    "azure_storage_sas_token"
                }
                _ => return None,
            };
            (!value.is_empty() && !value.contains(char::is_control))
                .then(|| (name.to_owned(), value.clone()))
        };
        self.config
            .iter()
            .chain(closest)
            .flatten()
            .filter_map(option)
            .collect()
    }
}
