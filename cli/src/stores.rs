//! Object stores, made on first use from `object_store`'s environment variables.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use url::{Position, Url};

pub(crate) fn runtime() -> Result<Arc<RuntimeEnv>> {
    let stores = Arc::new(StoresFromEnvironment::default());
    RuntimeEnvBuilder::new()
        .with_object_store_registry(stores)
        .build_arc()
}

#[derive(Debug, Default)]
struct StoresFromEnvironment(DefaultObjectStoreRegistry);

impl ObjectStoreRegistry for StoresFromEnvironment {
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
