//! `dpp worker` and `--workers`, on datafusion-distributed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::SessionStateBuilder;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, DistributedExt, SessionStateBuilderExt as _, Worker, WorkerChannel,
    WorkerQueryContext, WorkerResolver,
};
use datafusion_dpp::SessionStateBuilderExt as _;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use url::Url;

/// A silent peer is asked for a sign of life after this long.
const PING_INTERVAL: Duration = Duration::from_secs(3);
/// It counts as dead if it takes this long to answer, or to accept a connection.
const PATIENCE: Duration = Duration::from_secs(10);
/// Far below the engine's default, since a pruned scan is mostly small files, which cost a
/// request each whatever their size.
const BYTES_PER_PARTITION: usize = 1 << 20;

pub(crate) fn worker_url(text: &str) -> Result<Url, &'static str> {
    let text = text.trim();
    let url = Url::parse(&if text.contains("://") {
        text.to_owned()
    } else {
        format!("http://{text}")
    });
    let url = url
        .ok()
        .filter(|url| url.scheme() == "http" && url.password().is_none());
    url.ok_or("expected http://HOST:PORT")
}

pub(crate) fn coordinate(
    builder: SessionStateBuilder,
    workers: &[Url],
    stock: bool,
) -> Result<SessionStateBuilder> {
    let builder = match stock {
        true => builder.with_distributed_planner(),
        false => builder.with_distributed_partition_pruning(),
    };
    builder
        .with_distributed_worker_resolver(Workers(workers.to_vec()))
        .with_distributed_channel_resolver(Connections::default())
        .with_distributed_file_scan_config_bytes_per_partition(BYTES_PER_PARTITION)
}

pub(crate) async fn serve(address: &str) -> Result<()> {
    let listener = TcpListener::bind(address).await;
    let listener =
        listener.map_err(|error| exec_datafusion_err!("Cannot listen on {address}: {error}"))?;
    let bound = listener.local_addr()?;
    eprintln!("Listening on http://{bound}");
    if !bound.ip().is_loopback() {
        eprintln!(
            "warning: anyone who can reach this port can use this process's files and stores"
        );
    }

    // Workers read from each other too, and must notice a dead peer as the coordinator does.
    let connections = Connections::default();
    let worker = Worker::from_session_builder(move |query: WorkerQueryContext| {
        let builder = query
            .builder
            .with_strict_sql()
            .with_distributed_channel_resolver(connections.clone());
        async move { Ok(builder.build()) }
    });
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PATIENCE))
        .add_service(
            worker
                .with_runtime_env(crate::runtime()?)
                .into_worker_server(),
        )
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)))
        .await
        .map_err(|error| exec_datafusion_err!("The worker on {bound} stopped: {error}"))
}

struct Workers(Vec<Url>);

impl WorkerResolver for Workers {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// The engine's own connections wait for ever on a host that has gone silent.
#[derive(Clone, Default)]
struct Connections(Arc<Mutex<HashMap<Url, Channel>>>);

#[async_trait]
impl ChannelResolver for Connections {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let known = self.0.lock().get(url).cloned();
        let channel = match known {
            Some(channel) => channel,
            None => {
                let channel = connect(url).await.map_err(|error| {
                    let cause = std::error::Error::source(&error).unwrap_or(&error);
                    exec_datafusion_err!("Cannot reach the worker {url}: {cause}")
                })?;
                self.0.lock().entry(url.clone()).or_insert(channel).clone()
            }
        };
        Ok(create_worker_client(BoxCloneSyncChannel::new(channel)))
    }
}

async fn connect(url: &Url) -> Result<Channel, tonic::transport::Error> {
    Endpoint::from_shared(url.to_string())?
        .connect_timeout(PATIENCE)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PATIENCE)
        .connect()
        .await
}
