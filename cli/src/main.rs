//! `dpp`: runs SQL over Hive-style lakes, with dynamic partition pruning.

mod args;
#[cfg(feature = "distributed")]
mod cluster;
mod completion;
mod demo;
mod describe;
mod meter;
mod output;
mod progress;
mod prompt;
mod runner;
mod signals;
mod stock;
mod tpcds;

use std::io::{self, IsTerminal};
use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion_dpp::{CloudStores, wait_for_cancelled_writes};

use args::{Args, Command, Script, TpcdsCommand};
use output::Style;
use runner::Runner;

/// Workers decode deep plans by recursion.
const STACK_SIZE: usize = 16 << 20;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let (args, scripts) = Args::parse_with_scripts();
    // Local reads run on blocking threads. By default there can be 512, each with its own heap.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(4 * cores)
        .thread_stack_size(STACK_SIZE)
        .enable_all()
        .build();
    let outcome = match &runtime {
        Ok(runtime) => runtime.block_on(run(args, scripts)),
        Err(error) => Err(exec_datafusion_err!("Cannot start threads: {error}")),
    };
    if let Ok(runtime) = &runtime {
        runtime.block_on(wait_for_cancelled_writes());
    }
    let status = match outcome {
        Ok(()) => 0,
        Err(error) => {
            eprintln!("error: {}", datafusion_dpp::error_message(&error));
            1
        }
    };
    // Returning would wait for the blocking reads of a query that has failed.
    std::process::exit(*signals::STATUS.get().unwrap_or(&status))
}

async fn run(args: Args, scripts: Vec<Script>) -> Result<()> {
    match args.command {
        Some(Command::Demo(demo)) => return demo::run(&demo).await,
        Some(Command::Tpcds(TpcdsCommand::Generate(request))) => return tpcds::generate(&request),
        #[cfg(feature = "distributed")]
        Some(Command::Worker { listen }) => return cluster::serve(&listen).await,
        None => {}
    }
    let runner = Runner::open(&args.session, runtime()?).await?;
    let style = Style::for_stdout(args.format, args.max_rows);
    let is_at_prompt = scripts.is_empty() && io::stdin().is_terminal();
    signals::exit_on_signal(is_at_prompt)?;
    if scripts.is_empty() {
        if is_at_prompt {
            return prompt::run(&runner, style).await;
        }
        return runner
            .run_script(&io::read_to_string(io::stdin())?, style)
            .await;
    }
    for script in scripts {
        match script {
            Script::Text(sql) => runner.run_script(&sql, style).await?,
            Script::File(path) => {
                let name = path.display();
                let sql = std::fs::read_to_string(&path)
                    .map_err(|error| exec_datafusion_err!("Cannot read {name}: {error}"))?;
                let outcome = runner.run_script(&sql, style).await;
                outcome.map_err(|error| error.context(format!("A statement in {name} failed")))?;
            }
        }
    }
    Ok(())
}

/// A runtime that makes object stores from the environment.
fn runtime() -> Result<Arc<RuntimeEnv>> {
    RuntimeEnvBuilder::new()
        .with_object_store_registry(Arc::new(CloudStores::new()))
        .build_arc()
}
