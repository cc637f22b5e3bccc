//! The calling side: a coordinator's, and a worker's when it reads from another.

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::iter::successors;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result, config_datafusion_err, config_err};
use datafusion::execution::SessionStateBuilder;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, DistributedExt, WorkerChannel, WorkerResolver};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::{HeaderValue, Request, Response};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use url::{Host, Url};

use super::access::{Cluster, PATIENCE, PING_INTERVAL, SECRET_HEADER};
use super::greeting::Greeter;
use crate::error::with_causes;

/// Far below the engine's default, since a pruned scan is mostly small files, which cost a
/// request each whatever their size.
const BYTES_PER_PARTITION: usize = 1 << 20;

impl Cluster {
    /// Lets a session that has datafusion-distributed's planner call the workers at `urls`.
    ///
    /// [`with_workers`](crate::SessionStateBuilderExt::with_workers) does this too, and installs the planners.
    pub fn connect(
        &self,
        builder: SessionStateBuilder,
        urls: &[impl AsRef<str>],
    ) -> Result<SessionStateBuilder> {
        let urls = urls
            .iter()
            .map(|url| self.worker_url(url.as_ref().trim()))
            .collect::<Result<_>>()?;
        builder
            .with_distributed_worker_resolver(Workers(urls))
            .with_distributed_channel_resolver(Connections::new(self))
            .with_distributed_file_scan_config_bytes_per_partition(BYTES_PER_PARTITION)
    }

    fn worker_url(&self, text: &str) -> Result<Url> {
        let scheme = match (text.contains("://"), &self.authority) {
            (true, _) => "",
            (false, Some(_)) => "https://",
            (false, None) => "http://",
        };
        let is_valid =
            |url: &Url| ["http", "https"].contains(&url.scheme()) && url.password().is_none();
        let url = Url::parse(&format!("{scheme}{text}")).ok().filter(is_valid);
        let url = url.ok_or_else(|| {
            config_datafusion_err!("A worker's URL must be http://HOST:PORT or https://HOST:PORT")
        })?;
        self.check_private(&url).map(|()| url)
    }

    fn check_private(&self, url: &Url) -> Result<()> {
        let is_here = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
            Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
            name => name == Some(Host::Domain("localhost")),
        };
        match is_here || self.trusts_network || url.scheme() == "https" {
            true => Ok(()),
            false => config_err!(
                "The secret would cross the network to {url} without TLS. Use https, or pass --trusted-network"
            ),
        }
    }

    async fn channel(&self, url: &Url) -> Result<Channel, tonic::transport::Error> {
        let mut endpoint = Endpoint::from_shared(url.to_string())?
            .connect_timeout(PATIENCE)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PATIENCE);
        if url.scheme() == "https" {
            let tls = ClientTlsConfig::new().timeout(PATIENCE);
            endpoint = endpoint.tls_config(match &self.authority {
                Some(authority) => tls.ca_certificate(authority.clone()),
                // Workers may all have one certificate, which has signed itself.
                None => tls
                    .with_native_roots()
                    .ca_certificates(self.identity.iter().map(|(_, own)| own.clone())),
            })?;
        }
        match url.scheme() == "https" || self.trusts_network {
            true => endpoint.connect().await,
            false => {
                endpoint
                    .connect_with_connector(Greeter(self.secret.clone()))
                    .await
            }
        }
    }
}

struct Workers(Vec<Url>);

impl WorkerResolver for Workers {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// The engine's own connections wait for ever on a host that has gone silent. Nor does it pass a
/// coordinator's headers on from worker to worker, so the secret is added here.
#[derive(Clone)]
pub(super) struct Connections {
    cluster: Cluster,
    channels: Arc<Mutex<HashMap<Url, Channel>>>,
}

impl Connections {
    pub(super) fn new(cluster: &Cluster) -> Self {
        Self {
            cluster: cluster.clone(),
            channels: Arc::default(),
        }
    }
}

#[async_trait]
impl ChannelResolver for Connections {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        self.cluster.check_private(url)?;
        let known = self.channels.lock().get(url).cloned();
        let channel = match known {
            Some(channel) => channel,
            None => {
                let channel = self
                    .cluster
                    .channel(url)
                    .await
                    .map_err(|error| unreachable_worker(url, &error))?;
                self.channels
                    .lock()
                    .entry(url.clone())
                    .or_insert(channel)
                    .clone()
            }
        };
        Ok(create_worker_client(BoxCloneSyncChannel::new(Calls {
            channel,
            secret: self.cluster.secret.clone(),
            url: url.clone(),
        })))
    }
}

fn unreachable_worker(url: &Url, error: &(dyn Error + 'static)) -> DataFusionError {
    // A certificate or a secret that is refused will be refused again.
    let mut kinds = successors(Some(error), |error| (*error).source())
        .filter_map(|cause| cause.downcast_ref().map(io::Error::kind));
    let kind = kinds
        .find(|kind| *kind == io::ErrorKind::InvalidData)
        .unwrap_or(io::ErrorKind::ConnectionRefused);
    let cause = with_causes(error);
    io::Error::new(kind, format!("Cannot reach the worker {url}: {cause}")).into()
}

/// A connection whose calls carry the secret.
#[derive(Clone)]
struct Calls {
    channel: Channel,
    secret: HeaderValue,
    url: Url,
}

impl Service<Request<Body>> for Calls {
    type Response = Response<Body>;
    type Error = tonic::transport::Error;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.channel.poll_ready(cx)
    }

    /// A call without an answer always gets the same status. Left to tonic, that would depend on whether a
    /// read or a write of the connection failed first.
    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        request
            .headers_mut()
            .insert(SECRET_HEADER, self.secret.clone());
        let (reply, url) = (self.channel.call(request), self.url.clone());
        Box::pin(async move {
            Ok(reply.await.unwrap_or_else(|error| {
                let advice = if url.scheme() == "http" {
                    ". If it serves TLS, use https"
                } else {
                    ""
                };
                let text = format!(
                    "The worker {url} did not answer: {}{advice}",
                    with_causes(&error)
                );
                Status::unavailable(text).into_http()
            }))
        })
    }
}
