//! `dpp worker` and `--workers`.

use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion_distributed::SessionStateBuilderExt as _;
use datafusion_dpp::{Cluster, SessionStateBuilderExt};

use crate::args::{ProcessArgs, SessionArgs, WorkerArgs};
use crate::process::Process;
use crate::report::say;

fn cluster(args: &ProcessArgs) -> Result<Cluster> {
    let cluster = args
        .secret_file
        .as_ref()
        .map_or_else(Cluster::from_environment, Cluster::with_secret_file)?;
    args.tls_ca.iter().try_fold(
        cluster.with_trusted_network(args.trusted_network),
        Cluster::with_authority,
    )
}

pub(crate) fn coordinate(
    builder: SessionStateBuilder,
    args: &SessionArgs,
) -> Result<SessionStateBuilder> {
    let cluster = cluster(&args.process)?;
    match args.stock {
        true => cluster.connect(builder.with_distributed_planner(), &args.workers),
        false => builder.with_workers(&cluster, &args.workers),
    }
}

pub(crate) async fn serve(args: &WorkerArgs, process: Process) -> Result<()> {
    let mut cluster = cluster(&args.process)?;
    if let Some((certificate, key)) = args.tls_cert.as_ref().zip(args.tls_key.as_ref()) {
        cluster = cluster.with_certificate(certificate, key)?;
    }
    let worker = cluster.listen(&args.listen).await?;
    say(format_args!("Listening on {}", worker.url()));
    worker
        .serve(process.runtime, SessionStateBuilder::with_everyday_sql)
        .await
}
