//! The stores of a table whose REST catalog hands out credentials. Those differ by prefix, and expire.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use datafusion::common::instant::Instant;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreRegistry;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use parking_lot::Mutex;
use serde::Deserialize;
use url::{Position, Url};

use super::terms::Properties;
use crate::error::is_outage;
use crate::io::{CloudStores, Renewed};

/// Credentials that a store refuses have not expired if they are younger than this.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Clone, Deserialize, PartialEq)]
pub(super) struct StorageCredential {
    prefix: String,
    config: Properties,
}

/// A table's settings for its stores, from the weakest to the strongest. The user's own come after the `defaults`.
pub(super) struct Grant {
    pub(super) defaults: Properties,
    pub(super) config: Properties,
    pub(super) credentials: Vec<StorageCredential>,
}

type Options = Vec<(String, String)>;

impl Grant {
    pub(super) fn get(&self, key: &str) -> Option<&String> {
        self.config.get(key).or(self.defaults.get(key))
    }

    /// The credentials with the longest prefix of `address`, whatever its scheme.
    fn closest(&self, address: &str) -> Option<usize> {
        let below_scheme =
            |address: &str| address.split_once("://").unwrap_or_default().1.to_owned();
        let covering = self
            .credentials
            .iter()
            .enumerate()
            .filter(|(_, one)| below_scheme(address).starts_with(&below_scheme(&one.prefix)));
        covering
            .max_by_key(|(_, one)| one.prefix.len())
            .map(|(at, _)| at)
    }

    fn all(&self) -> impl Iterator<Item = (&String, &String)> {
        self.defaults
            .iter()
            .chain(&self.config)
            .chain(self.credentials.iter().flat_map(|one| &one.config))
    }

    /// How long it is until the first of its credentials expires, if any says so.
    fn lifetime(&self) -> Option<Duration> {
        let ends = self
            .all()
            .filter(|(key, _)| key.contains("expires-at") || *key == "expiration-time");
        let end = UNIX_EPOCH.checked_add(Duration::from_millis(
            ends.filter_map(|(_, millis)| millis.parse().ok()).min()?,
        ))?;
        Some(
            end.duration_since(SystemTime::now())
                .unwrap_or_default()
                .max(FRESH),
        )
    }
}

/// Iceberg's `properties` for the store at `address`, as options of [`CloudStores`].
fn options<'a>(
    properties: impl Iterator<Item = (&'a String, &'a String)>,
    address: &str,
    has_endpoint: bool,
) -> Options {
    let option = |(key, value): (&String, &String)| {
        let name = match key.as_str() {
            "s3.access-key-id" => "aws_access_key_id",
            "s3.secret-access-key" => "aws_secret_access_key",
            "s3.session-token" => "aws_session_token",
            "s3.endpoint" if !has_endpoint => "aws_endpoint",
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
    properties.filter_map(option).collect()
}

/// A bucket, and the place of its credentials in a grant.
type Access = (String, Option<usize>);

/// One grant, and the stores that have been made with it.
struct Issued {
    grant: Grant,
    at: Instant,
    stores: Mutex<HashMap<Access, Arc<dyn ObjectStore>>>,
}

type Renew = Box<dyn Fn() -> BoxFuture<'static, Result<Grant>> + Send + Sync>;

#[derive(Clone)]
pub(super) struct VendedStores(Arc<Shared>);

struct Shared {
    table: String,
    issued: Renewed<Arc<Issued>, Arc<DataFusionError>>,
    renew: Renew,
    own: Arc<CloudStores>,
    has_endpoint: bool,
}

fn issued(grant: Grant) -> (Arc<Issued>, Option<Duration>) {
    let lifetime = grant.lifetime();
    (
        Arc::new(Issued {
            grant,
            at: Instant::now(),
            stores: Mutex::default(),
        }),
        lifetime,
    )
}

impl VendedStores {
    /// `None` if the `grant` has nothing that the user's `own` stores lack for the `table` at that address.
    pub(super) fn of(
        table: &str,
        grant: Grant,
        renew: Renew,
        own: Arc<CloudStores>,
        has_endpoint: bool,
    ) -> Option<Arc<dyn ObjectStoreRegistry>> {
        options(grant.all(), table, has_endpoint)
            .iter()
            .find(|(key, _)| key != "aws_region")?;
        let (first, shared) = (
            issued(grant),
            Shared {
                table: format!("{table}/"),
                issued: Renewed::default(),
                renew,
                own,
                has_endpoint,
            },
        );
        shared.issued.get(|| async { Ok(first) }).now_or_never();
        Some(Arc::new(Self(Arc::new(shared))))
    }

    async fn store_for(
        &self,
        bucket: &Url,
        path: &Path,
    ) -> Result<(Arc<dyn ObjectStore>, Arc<Issued>)> {
        let Shared {
            table,
            renew,
            own,
            has_endpoint,
            ..
        } = &*self.0;
        let renewing = || renew().map(|grant| Ok(issued(grant?)));
        let current = self
            .0
            .issued
            .get(renewing)
            .await
            .map_err(DataFusionError::Shared)?;
        let (grant, bucket_name) = (&current.grant, &bucket[..Position::BeforePath]);
        let address = format!("{bucket_name}/{path}");
        let key = (
            bucket_name.to_owned(),
            grant.closest(&address).or_else(|| grant.closest(table)),
        );
        let mut stores = current.stores.lock();
        let store = match stores.get(&key) {
            Some(store) => Arc::clone(store),
            None => {
                let strong = grant.config.iter().chain(
                    key.1
                        .into_iter()
                        .flat_map(|at| &grant.credentials[at].config),
                );
                let (weak, strong) = (
                    options(grant.defaults.iter(), &address, *has_endpoint),
                    options(strong, &address, *has_endpoint),
                );
                Arc::clone(
                    stores
                        .entry(key)
                        .or_insert(own.with_vended(weak, strong).get_store(bucket)?),
                )
            }
        };
        Ok((store, Arc::clone(&current)))
    }
}

/// It holds credentials.
impl fmt::Debug for VendedStores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VendedStores").finish_non_exhaustive()
    }
}

impl ObjectStoreRegistry for VendedStores {
    fn register_store(&self, _: &Url, _: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        None
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(VendedBucket {
            stores: self.clone(),
            url: url.clone(),
        }))
    }
}

/// An Iceberg table's metadata names all its files, so they are only fetched.
struct VendedBucket {
    stores: VendedStores,
    url: Url,
}

fn only_fetches<T>() -> object_store::Result<T> {
    Err(Error::NotSupported {
        source: "The files of a catalog's table are only fetched".into(),
    })
}

impl fmt::Display for VendedBucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Vended({})", self.url.host_str().unwrap_or_default())
    }
}

impl fmt::Debug for VendedBucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[async_trait]
impl ObjectStore for VendedBucket {
    /// Not every catalog says when its credentials expire. So a refusal of older ones is tried again with new ones.
    async fn get_opts(&self, path: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        let current = async || {
            let found = self.stores.store_for(&self.url, path).await;
            found.map_err(|error| Error::Generic {
                store: "catalog",
                source: Box::new(error),
            })
        };
        let (store, issued) = current().await?;
        match store.get_opts(path, options.clone()).await {
            Err(
                error @ (Error::Generic { .. }
                | Error::PermissionDenied { .. }
                | Error::Unauthenticated { .. }),
            ) if !is_outage(&error) && issued.at.elapsed() > FRESH => {
                self.stores
                    .0
                    .issued
                    .forget_if(|known| Arc::ptr_eq(known, &issued));
                current().await?.0.get_opts(path, options).await
            }
            outcome => outcome,
        }
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        stream::iter([only_fetches()]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> object_store::Result<ListResult> {
        only_fetches()
    }

    async fn put_opts(
        &self,
        _: &Path,
        _: PutPayload,
        _: PutOptions,
    ) -> object_store::Result<PutResult> {
        only_fetches()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        only_fetches()
    }

    fn delete_stream(
        &self,
        _: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        stream::iter([only_fetches()]).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> object_store::Result<()> {
        only_fetches()
    }
}
