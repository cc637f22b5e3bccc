//! The serving side.

use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use datafusion::common::{Result, config_datafusion_err, config_err, exec_datafusion_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_distributed::{
    DistributedExt, Worker, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse,
    WorkerQueryContext,
};
use futures::StreamExt;
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, lookup_host};
use tokio::time::timeout;
use tonic::service::InterceptorLayer;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};
use tonic::{Request, Status};

use super::access::{Cluster, PATIENCE, PING_INTERVAL, SECRET_HEADER};
use super::calls::Connections;
use super::greeting::answer;
use super::versions::with_listed_versions;
use crate::error::with_causes;

/// A worker that has its port, and is ready to [`serve`](Self::serve).
#[derive(Debug)]
pub struct WorkerServer {
    cluster: Cluster,
    listener: TcpListener,
    address: SocketAddr,
}

impl Cluster {
    /// Takes the port at `address`, such as `127.0.0.1:50051`.
    ///
    /// Beyond loopback, that needs a [certificate](Self::with_certificate) or a [trusted network](Self::with_trusted_network).
    pub async fn listen(&self, address: &str) -> Result<WorkerServer> {
        let failed = |error| exec_datafusion_err!("Cannot listen on {address}: {error}");
        let addresses = Vec::from_iter(lookup_host(address).await.map_err(failed)?);
        if self.identity.is_none()
            && !self.trusts_network
            && !addresses.iter().all(|one| one.ip().is_loopback())
        {
            return config_err!(
                "Listening on {address} without TLS would show the secret and the rows to the network. Pass \
                 --tls-cert and --tls-key, or --trusted-network"
            );
        }
        self.server()?;
        let listener = TcpListener::bind(&addresses[..]).await.map_err(failed)?;
        Ok(WorkerServer {
            cluster: self.clone(),
            address: listener.local_addr()?,
            listener,
        })
    }

    fn server(&self) -> Result<Server> {
        let server = Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PATIENCE));
        let Some((identity, _)) = &self.identity else {
            return Ok(server);
        };
        (server.tls_config(
            ServerTlsConfig::new()
                .identity(identity.clone())
                .timeout(PATIENCE),
        ))
        .map_err(|error| {
            config_datafusion_err!(
                "The certificate or its key is not valid: {}",
                with_causes(&error)
            )
        })
    }
}

impl WorkerServer {
    /// Where it listens, with the port that the system chose if it was given 0.
    pub fn url(&self) -> String {
        let scheme = if self.cluster.identity.is_some() {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://{}", self.address)
    }

    /// Runs plans with the stores and the memory pool of `runtime`, until the future is dropped.
    ///
    /// `prepare` sees each query's session. If coordinators call `with_strict_sql`, it must too.
    pub async fn serve(
        self,
        runtime: Arc<RuntimeEnv>,
        prepare: impl Fn(SessionStateBuilder) -> SessionStateBuilder + Send + Sync + 'static,
    ) -> Result<()> {
        let url = self.url();
        let connections = Connections::new(&self.cluster);
        let secret = self.cluster.secret.clone();
        let worker = Worker::from_session_builder(move |query: WorkerQueryContext| {
            let mut builder =
                prepare(query.builder).with_distributed_channel_resolver(connections.clone());
            builder.set_distributed_worker_plan_rewrite_handler(
                |event: WorkerPlanRewriteEvent<'_>| {
                    with_listed_versions(event.plan).map(WorkerPlanRewriteEventResponse::new)
                },
            );
            // The partitions of a nested-loop join that spills would wait for each other, though a task's
            // partitions are asked for one by one.
            let options = builder.config().get_or_insert_default().options_mut();
            options.execution.enable_nlj_coordinated_fallback = false;
            async move { Ok(builder.build()) }
        });
        let refusal = format!(
            "The worker at {url} has another secret. Give every process the same one, in DPP_WORKER_SECRET or --secret-file"
        );
        let admit =
            move |mut request: Request<()>| match request.metadata_mut().remove(SECRET_HEADER) {
                Some(given) if given.as_bytes().ct_eq(secret.as_bytes()).into() => Ok(request),
                _ => Err(Status::unauthenticated(&refusal)),
            };
        // A caller that stalls in its greeting must hold up no other.
        let greet = |caller: io::Result<_>| {
            let secret = self.cluster.secret.clone();
            async move {
                timeout(PATIENCE, answer(caller.ok()?, secret))
                    .await
                    .ok()?
                    .ok()
                    .map(Ok::<_, io::Error>)
            }
        };
        let callers = TcpIncoming::from(self.listener).with_nodelay(Some(true));
        let callers = callers
            .map(greet)
            .buffer_unordered(usize::MAX)
            .filter_map(ready);
        (self.cluster.server()?.layer(InterceptorLayer::new(admit)))
            .add_service(worker.with_runtime_env(runtime).into_worker_server())
            .serve_with_incoming(callers)
            .await
            .map_err(|error| {
                exec_datafusion_err!("The worker at {url} stopped: {}", with_causes(&error))
            })
    }
}
