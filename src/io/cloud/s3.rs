//! An S3 store that logs in on first use, and lists a wide level in ranges.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use super::aws::{AwsLogin, not_logged_in};
use super::region::ToldRegion;
use super::renewed::Renewed;
use crate::error::Retold;
use crate::io::wide_levels::list_in_ranges;

/// The options of a registry, and the login that all its buckets share.
#[derive(Default, Clone)]
pub(super) struct Account {
    pub(super) options: Vec<(String, String)>,
    login: Arc<Renewed<Arc<AwsLogin>, String>>,
}

impl Account {
    pub(super) fn new(options: Vec<(String, String)>) -> Self {
        Self {
            options,
            login: Arc::default(),
        }
    }

    pub(super) async fn login(&self) -> Result<Arc<AwsLogin>> {
        let load = || {
            let options = self.options.clone();
            async move { Ok((Arc::new(AwsLogin::load(&options).await?), None)) }
        };
        self.login.get(load).await.map_err(not_logged_in)
    }
}

/// A registry cannot wait, but finding credentials and a region takes requests.
#[derive(Clone)]
pub(super) struct Bucket {
    name: Arc<str>,
    account: Arc<Account>,
    /// The store, and whether it was made for the region that S3 has told.
    store: Arc<Renewed<(AmazonS3, bool), Arc<Error>>>,
    told: ToldRegion,
}

impl Bucket {
    pub(super) fn new(name: &str, account: &Account) -> Self {
        Self {
            name: name.into(),
            account: Arc::new(account.clone()),
            store: Arc::default(),
            told: ToldRegion::default(),
        }
    }

    async fn store(&self) -> Result<(AmazonS3, bool)> {
        let build = || {
            let (name, account) = (Arc::clone(&self.name), Arc::clone(&self.account));
            let (is_told, told) = (self.told.get().is_some(), self.told.clone());
            async move {
                Ok((
                    (account.login().await?.bucket(&name, &told).await?, is_told),
                    None,
                ))
            }
        };
        self.store.get(build).await.map_err(|error| match &*error {
            Error::Unauthenticated { source, .. } => Error::Unauthenticated {
                path: format!("s3://{}", self.name),
                source: Box::new(Retold::of(source.as_ref(), source.to_string())),
            },
            _ => Error::Generic {
                store: "S3",
                source: Box::new(error),
            },
        })
    }

    /// Makes a `request`, and makes it again if the bucket turns out to be in another region.
    async fn ask<T, F: Future<Output = Result<T>>>(
        &self,
        request: impl Fn(AmazonS3) -> F,
    ) -> Result<T> {
        let (store, is_told) = self.store().await?;
        match request(store).await {
            Err(_) if !is_told && self.told.get().is_some() => {
                self.store.forget_if(|(_, is_told)| !is_told)
            }
            outcome => return outcome,
        }
        request(self.store().await?.0).await
    }

    fn listing(
        &self,
        begin: impl Fn(AmazonS3) -> BoxStream<'static, Result<ObjectMeta>> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let this = self.clone();
        let begun = move |store| {
            let mut files = begin(store).fuse();
            async move { Ok(stream::iter(files.try_next().await?.map(Ok)).chain(files)) }
        };
        async move { this.ask(begun).await }
            .try_flatten_stream()
            .boxed()
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AmazonS3({})", self.name)
    }
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[async_trait]
impl ObjectStore for Bucket {
    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.ask(|store| async move {
            match list_in_ranges(&store, &prefix.cloned().unwrap_or_default()).await? {
                Some(listing) => Ok(listing),
                None => store.list_with_delimiter(prefix).await,
            }
        })
        .await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let prefix = prefix.cloned();
        self.listing(move |store| store.list(prefix.as_ref()))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let (prefix, offset) = (prefix.cloned(), offset.clone());
        self.listing(move |store| store.list_with_offset(prefix.as_ref(), &offset))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let options = &options;
        self.ask(|store| async move { store.get_opts(path, options.clone()).await })
            .await
    }

    async fn put_opts(
        &self,
        path: &Path,
        data: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let (data, options) = (&data, &options);
        self.ask(|store| async move { store.put_opts(path, data.clone(), options.clone()).await })
            .await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let options = &options;
        self.ask(|store| async move { store.put_multipart_opts(path, options.clone()).await })
            .await
    }

    /// A delete or a copy follows other requests, which have found the region.
    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        async move { Ok(this.store().await?.0.delete_stream(paths)) }
            .try_flatten_stream()
            .boxed()
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.store().await?.0.copy_opts(from, to, options).await
    }
}
