//! Object stores, made on first use from `object_store`'s options and environment variables.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use object_store::ObjectStore;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use parking_lot::Mutex;
use url::{Position, Url};

use super::secrets::{Secrets, WithoutSecrets};
use super::wide_levels::WideLevels;

/// A registry that makes a store for any `s3://`, `gs://` or `az://` URL on first use, from the
/// `AWS_*`, `GOOGLE_*` and `AZURE_*` variables that `object_store` knows. Its S3 stores list a wide
/// level in ranges, concurrently.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion_dpp::CloudStores;
/// # use datafusion_dpp::datafusion::execution::runtime_env::RuntimeEnvBuilder;
/// let runtime = RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(CloudStores::new()));
/// ```
#[derive(Default)]
pub struct CloudStores {
    stores: DefaultObjectStoreRegistry,
    /// Those made here. DataFusion's registry ignores a URL's user, which is Azure's container.
    made: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
    options: Vec<(String, String)>,
}

impl CloudStores {
    /// A registry that has only the local disk yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets one of `object_store`'s options, such as `aws_region`, which wins over its variable.
    /// Fails if no kind of store knows the key, in any case.
    pub fn with_option(mut self, key: &str, value: impl Into<String>) -> Result<Self> {
        let name = key.to_ascii_lowercase();
        let is_known = name.parse::<AmazonS3ConfigKey>().is_ok()
            || name.parse::<GoogleConfigKey>().is_ok()
            || name.parse::<AzureConfigKey>().is_ok();
        if !is_known {
            return plan_err!(
                "No store has the option '{key}'. Options are named like aws_access_key_id and aws_endpoint"
            );
        }
        self.options.push((name, value.into()));
        Ok(self)
    }

    /// Leaves out the variables that would defeat an option of another name.
    fn s3_from_environment(&self) -> AmazonS3Builder {
        use AmazonS3ConfigKey::{AccessKeyId, Endpoint, S3Endpoint, Token};
        let is_set = |wanted| {
            self.options
                .iter()
                .any(|(key, _)| key.parse().ok() == Some(wanted))
        };
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let name = name.to_str().filter(|name| name.starts_with("AWS_"))?;
            Some((
                name.to_ascii_lowercase().parse().ok()?,
                value.into_string().ok()?,
            ))
        });
        variables.fold(AmazonS3Builder::new(), |builder, (key, value)| match key {
            Token if is_set(AccessKeyId) => builder,
            S3Endpoint if is_set(Endpoint) => builder,
            _ => builder.with_config(key, value),
        })
    }

    /// `builder` with the options that its kind of store knows.
    fn configured<B, K: FromStr>(&self, builder: B, set: impl Fn(B, K, String) -> B) -> B {
        let known = self
            .options
            .iter()
            .filter_map(|(key, value)| Some((key.parse().ok()?, value)));
        known.fold(builder, |builder, (key, value)| {
            set(builder, key, value.clone())
        })
    }
}

/// The options and the stores hold secrets.
impl fmt::Debug for CloudStores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CloudStores").finish_non_exhaustive()
    }
}

impl ObjectStoreRegistry for CloudStores {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.stores.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if url.password().is_some() {
            return plan_err!(
                "Give a store's credentials in its options or environment variables, not in the URL"
            );
        }
        if let Ok(store) = self.stores.get_store(url) {
            return Ok(store);
        }
        let bucket = &url[..Position::BeforePath];
        if let Some(store) = self.made.lock().get(bucket) {
            return Ok(Arc::clone(store));
        }
        let secrets = Secrets::among(&self.options);
        let store = match url.scheme() {
            "s3" | "s3a" => {
                let builder =
                    self.configured(self.s3_from_environment(), AmazonS3Builder::with_config);
                shared(builder.with_url(bucket).build().map(WideLevels), secrets)
            }
            "gs" => {
                let builder = self.configured(
                    GoogleCloudStorageBuilder::from_env(),
                    GoogleCloudStorageBuilder::with_config,
                );
                shared(builder.with_url(bucket).build(), secrets)
            }
            "az" => {
                let builder = self.configured(
                    MicrosoftAzureBuilder::from_env(),
                    MicrosoftAzureBuilder::with_config,
                );
                shared(builder.with_url(bucket).build(), secrets)
            }
            other => plan_err!("Cannot read {other}:// URLs; use a path, s3://, gs:// or az://"),
        }?;
        self.made
            .lock()
            .insert(bucket.to_owned(), Arc::clone(&store));
        Ok(store)
    }
}

fn shared(
    store: object_store::Result<impl ObjectStore>,
    secrets: Secrets,
) -> Result<Arc<dyn ObjectStore>> {
    let store = store.map_err(|error| secrets.remove_from(error))?;
    Ok(Arc::new(WithoutSecrets(store, secrets)))
}
