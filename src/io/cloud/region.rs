//! Learns a bucket's region from S3's refusal of a request that was meant for another.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService,
};

use super::connections::Connections;

#[derive(Debug, Clone, Default)]
pub(super) struct ToldRegion(Arc<OnceLock<String>>);

impl ToldRegion {
    pub(super) fn get(&self) -> Option<String> {
        self.0.get().cloned()
    }

    /// The connections of a store that takes its bucket to be in the `assumed` region.
    pub(super) fn connector(&self, assumed: Option<String>) -> impl HttpConnector + use<> {
        Listening {
            told: self.clone(),
            assumed,
            inner: Connections,
        }
    }
}

#[derive(Debug)]
struct Listening<T> {
    told: ToldRegion,
    assumed: Option<String>,
    inner: T,
}

impl HttpConnector for Listening<Connections> {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let inner = self.inner.connect(options)?;
        Ok(HttpClient::new(Listening {
            told: self.told.clone(),
            assumed: self.assumed.clone(),
            inner,
        }))
    }
}

#[async_trait]
impl HttpService for Listening<HttpClient> {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let reply = self.inner.execute(request).await?;
        if matches!(reply.status().as_u16(), 301 | 400)
            && let Some(region) = reply.headers().get("x-amz-bucket-region").and_then(|region| region.to_str().ok())
            && self.assumed.as_deref() != Some(region)
            // It becomes part of a host's name.
            && region.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-')
        {
            self.told.0.get_or_init(|| region.to_owned());
        }
        Ok(reply)
    }
}
