//! Object stores, made on first use from `object_store`'s options and environment variables.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use object_store::ObjectStore;
use object_store::StaticCredentialProvider;
use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::{
    AzureConfigKey, AzureCredential, MicrosoftAzure, MicrosoftAzureBuilder, split_sas,
};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use parking_lot::Mutex;
use url::{Position, Url};

use super::aws::PROFILE;
use super::connections::Connections;
use super::s3::{Account, Bucket};
use crate::io::secrets::{Secrets, WithoutSecrets};

/// The option for an access token to Google's store, which `object_store` has no name for.
const GOOGLE_TOKEN: &str = "google_oauth_token";

/// A registry that makes a store for any `s3://`, `gs://`, `az://` or `abfss://` URL on first use, from the
/// `AWS_*`, `GOOGLE_*` and `AZURE_*` variables that `object_store` knows.
///
/// For S3 it logs in as AWS's own tools do, finds a bucket's region, and lists a wide level in ranges,
/// concurrently. All its stores together keep within the process's limit of open files.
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
    account: Account,
}

impl CloudStores {
    /// A registry that has only the local disk yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets one of `object_store`'s options, such as `aws_region`, or `aws_profile`. It wins over its variable.
    /// Fails if no kind of store knows the key, in any case.
    pub fn with_option(mut self, key: &str, value: impl Into<String>) -> Result<Self> {
        let name = key.to_ascii_lowercase();
        let is_known = [PROFILE, GOOGLE_TOKEN].contains(&name.as_str())
            || name.parse::<AmazonS3ConfigKey>().is_ok()
            || name.parse::<GoogleConfigKey>().is_ok()
            || name.parse::<AzureConfigKey>().is_ok();
        if !is_known {
            return plan_err!(
                "No store has the option '{key}'. Options are named like aws_access_key_id and aws_endpoint"
            );
        }
        self.account = Account::new([self.account.options, vec![(name, value.into())]].concat());
        Ok(self)
    }

    #[cfg(feature = "catalogs")]
    pub(crate) async fn aws_login(&self) -> Result<Arc<super::aws::AwsLogin>> {
        Ok(self
            .account
            .login()
            .await
            .map_err(|error| self.secrets().remove_from(error))?)
    }

    /// The login for a catalog, which needs a signature even if the buckets are public.
    #[cfg(feature = "catalogs")]
    pub(crate) async fn signing_login(&self) -> Result<Arc<super::aws::AwsLogin>> {
        match self.aws_login().await? {
            login if login.is_anonymous() => {
                Self::new_with([self.account.options.clone(), vec![signed()]].concat())
                    .aws_login()
                    .await
            }
            login => Ok(login),
        }
    }

    #[cfg(feature = "catalogs")]
    fn new_with(options: Vec<(String, String)>) -> Self {
        Self {
            account: Account::new(options),
            ..Self::default()
        }
    }

    /// A registry with what a catalog has handed out: `defaults` for the user's options, and `overrides` of them.
    #[cfg(feature = "catalogs")]
    pub(crate) fn with_vended(
        &self,
        defaults: Vec<(String, String)>,
        overrides: Vec<(String, String)>,
    ) -> Self {
        use AmazonS3ConfigKey::{AccessKeyId, SecretAccessKey, Token};
        let is = |key: &String, kinds: &[AmazonS3ConfigKey]| {
            key == PROFILE || key.parse().is_ok_and(|key| kinds.contains(&key))
        };
        let mut all: Vec<(String, String)> = vec![];
        for layer in [defaults, self.account.options.clone(), overrides] {
            // One login's token must not go with another's keys.
            if layer.iter().any(|(key, _)| is(key, &[AccessKeyId])) {
                all.retain(|(key, _)| !is(key, &[AccessKeyId, SecretAccessKey, Token]));
                all.push(signed());
            }
            all.extend(layer);
        }
        Self::new_with(all)
    }

    pub(crate) fn secrets(&self) -> Secrets {
        Secrets::among(&self.account.options)
    }

    fn google(&self, bucket: &str) -> GoogleCloudStorageBuilder {
        let builder = self.configured(
            GoogleCloudStorageBuilder::from_env(),
            GoogleCloudStorageBuilder::with_config,
        );
        let builder = builder
            .with_bucket_name(bucket)
            .with_http_connector(Connections);
        match self
            .account
            .options
            .iter()
            .rfind(|(key, _)| key == GOOGLE_TOKEN)
        {
            Some((_, token)) => {
                builder.with_credentials(Arc::new(StaticCredentialProvider::new(GcpCredential {
                    bearer: token.clone(),
                })))
            }
            None => builder,
        }
    }

    fn azure(&self, container: &str) -> object_store::Result<MicrosoftAzure> {
        let mut builder = self.configured(
            MicrosoftAzureBuilder::from_env(),
            MicrosoftAzureBuilder::with_config,
        );
        // `object_store` would prefer a key, even one that only a variable gives.
        if let Some((_, token)) = self
            .account
            .options
            .iter()
            .rfind(|(key, _)| matches!(key.parse(), Ok(AzureConfigKey::SasKey)))
        {
            builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(
                AzureCredential::SASToken(split_sas(token)?),
            )));
        }
        builder
            .with_url(container)
            .with_http_connector(Connections)
            .build()
    }

    /// `builder` with the options that its kind of store knows.
    fn configured<B, K: FromStr>(&self, builder: B, set: impl Fn(B, K, String) -> B) -> B {
        let known = self
            .account
            .options
            .iter()
            .filter_map(|(key, value)| Some((key.parse().ok()?, value)));
        known.fold(builder, |builder, (key, value)| {
            set(builder, key, value.clone())
        })
    }
}

#[cfg(feature = "catalogs")]
fn signed() -> (String, String) {
    ("aws_skip_signature".to_owned(), "false".to_owned())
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
        let (secrets, host) = (self.secrets(), url.host_str().unwrap_or_default());
        let store = match url.scheme() {
            "s3" | "s3a" | "s3n" => shared(Ok(Bucket::new(host, &self.account)), secrets),
            "gs" | "gcs" => shared(self.google(host).build(), secrets),
            "az" | "abfs" | "abfss" => shared(self.azure(bucket), secrets),
            other => plan_err!(
                "Cannot read {other}:// URLs; use a path, s3://, gs://, az:// or abfss://"
            ),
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
