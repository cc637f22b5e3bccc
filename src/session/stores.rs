//! Object stores, made on first use from `object_store`'s environment variables.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use url::{Position, Url};

/// A registry that makes a store for any `s3://`, `gs://` or `az://` URL on first use, from the
/// `AWS_*`, `GOOGLE_*` and `AZURE_*` variables that `object_store` knows.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion_dpp::CloudStores;
/// # use datafusion_dpp::datafusion::execution::runtime_env::RuntimeEnvBuilder;
/// let runtime = RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(CloudStores::new()));
/// ```
#[derive(Debug, Default)]
pub struct CloudStores(DefaultObjectStoreRegistry);

impl CloudStores {
    /// A registry that has only the local disk yet.
    pub fn new() -> Self {
        Self::default()
    }
}

impl ObjectStoreRegistry for CloudStores {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if url.password().is_some() {
            return plan_err!(
                "Give a store's credentials in its environment variables, not in the URL"
            );
        }
        if let Ok(store) = self.0.get_store(url) {
            return Ok(store);
        }
        let bucket = &url[..Position::BeforePath];
        let store: Arc<dyn ObjectStore> = match url.scheme() {
            "s3" | "s3a" => Arc::new(AmazonS3Builder::from_env().with_url(bucket).build()?),
            "gs" => Arc::new(
                GoogleCloudStorageBuilder::from_env()
                    .with_url(bucket)
                    .build()?,
            ),
            "az" => Arc::new(MicrosoftAzureBuilder::from_env().with_url(bucket).build()?),
            other => {
                return plan_err!("Cannot read {other}:// URLs; use a path, s3://, gs:// or az://");
            }
        };
        self.0.register_store(url, Arc::clone(&store));
        Ok(store)
    }
}
