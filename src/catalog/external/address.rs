//! Which catalog a user means, and how to log in to it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::prelude::SessionContext;
use url::Url;

use super::glue::Glue;
use super::metastore::Metastore;
use super::rest::Rest;
use super::rest_login::HEADER;
use super::schemas::WithDatabases;
use super::service::Connected;
use crate::io::CloudStores;

const SECRET_OPTIONS: [&str; 3] = ["token", "credential", "header.authorization"];

/// A catalog of tables, for [`attach_catalog`](crate::SessionContextExt::attach_catalog).
///
/// | URL | catalog | options |
/// | --- | --- | --- |
/// | `glue://`, `glue://<account id>` or `glue://<account id>:<catalog>` | AWS Glue | `region`, `endpoint` |
/// | `thrift://<host>:9083` | a Hive Metastore | |
/// | `https://…`, `http://…` | Iceberg's REST protocol | `warehouse`, `prefix`, `token`, `credential`, `scope`, `oauth2-server-uri`, `sigv4`, `signing-name`, `signing-region`, `header.<name>` |
///
/// An option can also come from a variable such as `DPP_CATALOG_TOKEN` or, unless it is a secret, from the URL's query.
///
/// ```
/// # use datafusion_dpp::Catalog;
/// let catalog = Catalog::new("https://catalog.example/iceberg?warehouse=sales")?.with_option("token", "…")?;
/// # Ok::<(), datafusion_dpp::datafusion::error::DataFusionError>(())
/// ```
#[derive(Clone)]
pub struct Catalog {
    url: Url,
    options: BTreeMap<String, String>,
    stores: Arc<CloudStores>,
}

impl Catalog {
    /// Checks `url`, and sends no request yet.
    pub fn new(url: &str) -> Result<Self> {
        let known = |url: &Url| {
            url.scheme() == "glue"
                || (url.has_host() && ["thrift", "http", "https"].contains(&url.scheme()))
        };
        // In Glue's own spelling, a catalog's name stands where a URL has its port.
        let url = match url
            .strip_prefix("glue://")
            .and_then(|rest| rest.split_once(':'))
        {
            Some((account, catalog)) if account.bytes().all(|c| c.is_ascii_digit()) => {
                format!("glue://{account}/{catalog}")
            }
            _ => url.to_owned(),
        };
        let mut url = Url::parse(&url).ok().filter(known).ok_or_else(|| {
            plan_datafusion_err!(
                "A catalog's URL must be glue://, thrift://HOST:PORT or https://HOST/PATH"
            )
        })?;
        let query = Vec::from_iter(url.query_pairs().into_owned());
        let has_secret = query
            .iter()
            .any(|(key, _)| SECRET_OPTIONS.contains(&key.to_lowercase().as_str()));
        if has_secret || url.password().is_some() || !url.username().is_empty() {
            return plan_err!(
                "Give a catalog's secret in DPP_CATALOG_TOKEN or DPP_CATALOG_CREDENTIAL, not in its URL"
            );
        }
        url.set_query(None);
        url.set_fragment(None);
        let mut catalog = Self {
            url,
            options: BTreeMap::new(),
            stores: Arc::default(),
        };
        for (name, value) in std::env::vars_os() {
            let key = name
                .to_str()
                .and_then(|name| name.strip_prefix("DPP_CATALOG_"));
            let key = key.and_then(|key| catalog.option_named(&key.replacen("HEADER_", HEADER, 1)));
            catalog
                .options
                .extend(key.zip(value.into_string().ok().filter(|value| !value.is_empty())));
        }
        query
            .into_iter()
            .try_fold(catalog, |catalog, (key, value)| {
                catalog.with_option(&key, value)
            })
    }

    /// Sets an option, which wins over its variable. Fails if this kind of catalog has none of that name.
    pub fn with_option(mut self, key: &str, value: impl Into<String>) -> Result<Self> {
        let Some(name) = self.option_named(key) else {
            return plan_err!(
                "The catalog {} has no option '{key}'. Its options are {:?}",
                self.url,
                self.known_options()
            );
        };
        self.options.insert(name, value.into());
        Ok(self)
    }

    /// Takes Glue's credentials from `stores`, and also the options for any store that a catalog hands out
    /// credentials for. Give it the session's own registry, if that has options.
    pub fn with_stores(mut self, stores: Arc<CloudStores>) -> Self {
        self.stores = stores;
        self
    }

    fn option_named(&self, key: &str) -> Option<String> {
        let name = key.to_lowercase().replace('_', "-");
        let kind = if name.starts_with(HEADER) {
            "header.<name>"
        } else {
            &name
        };
        self.known_options().contains(&kind).then_some(name)
    }

    fn known_options(&self) -> &'static [&'static str] {
        match self.url.scheme() {
            "glue" => &["region", "endpoint"],
            "thrift" => &[],
            _ => &[
                "warehouse",
                "prefix",
                "token",
                "credential",
                "scope",
                "oauth2-server-uri",
                "sigv4",
                "signing-name",
                "signing-region",
                "header.<name>",
            ],
        }
    }
}

/// The options hold secrets.
impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Catalog({})", self.url)
    }
}

pub(crate) async fn attach_catalog(ctx: &SessionContext, catalog: Catalog) -> Result<()> {
    let Catalog {
        url,
        options,
        stores,
    } = catalog;
    let tables = match url.scheme() {
        "glue" => Connected::shared(Glue::connect(&url, &options, &stores).await?),
        "thrift" => Connected::shared(Metastore::at(&url)),
        _ => Connected::shared(Rest::connect(url, options, stores).await?),
    };
    WithDatabases::install(ctx, tables).await
}
