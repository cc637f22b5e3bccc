//! `dpp`: runs SQL over Hive-style lakes, with dynamic partition pruning.

mod analysis;
mod args;
#[cfg(feature = "distributed")]
mod cluster;
mod completion;
mod demo;
mod describe;
mod meter;
mod not_finite;
mod output;
mod process;
mod progress;
mod prompt;
mod report;
mod runner;
mod signals;
mod stock;
mod table;
mod tpcds;

use std::io::{self, IsTerminal};
use std::sync::Arc;

use datafusion_dpp::wait_for_cancelled_writes;

use args::{Args, Command, Script, TpcdsCommand};
use output::Style;
use process::{Process, STACK_SIZE};
use report::Failure;
use runner::{Job, Runner};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let (args, scripts) = Args::parse_with_scripts();
    let summary = args.summary;
    let finish = move |outcome: Result<(), Failure>| {
        let status = outcome
            .inspect_err(|failure| summary.of_failure(failure))
            .map_or_else(|f| f.status(), |()| 0);
        signals::exit(status)
    };
    let work = move || {
        let process = Process::new(args.process())?;
        // Dropping the threads would wait for them.
        let threads = std::mem::ManuallyDrop::new(process.start_threads()?);
        let outcome = threads.block_on(run(args, scripts, process));
        threads.block_on(wait_for_cancelled_writes());
        outcome
    };
    match std::thread::Builder::new()
        .stack_size(STACK_SIZE)
        .spawn(work)
    {
        Ok(thread) => finish(
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        ),
        Err(error) => finish(Err(error.into())),
    }
}

async fn run(args: Args, scripts: Vec<Script>, process: Process) -> Result<(), Failure> {
    match &args.command {
        Some(Command::Demo(demo)) => return Ok(demo::run(demo).await?),
        Some(Command::Tpcds(TpcdsCommand::Generate(request))) => {
            return Ok(tpcds::generate(request)?);
        }
        #[cfg(feature = "distributed")]
        Some(Command::Worker(worker)) => {
            signals::exit_on_signal(false)?;
            return Ok(cluster::serve(worker, process).await?);
        }
        None => {}
    }
    let job = Job {
        style: Style::for_stdout(args.format, args.max_rows, args.process().temp_dir.clone())?,
        summary: args.summary,
        params: args
            .params
            .iter()
            .map(|(name, value)| (name.clone(), value.as_str().into()))
            .collect(),
        cancelled: Arc::default(),
        is_quiet: false,
    };
    let is_at_prompt = scripts.is_empty() && io::stdin().is_terminal();
    signals::exit_on_signal(is_at_prompt)?;
    let opening = Runner::open(&args.session, &process);
    let runner = tokio::select! {
        runner = opening => runner?,
        () = signals::INTERRUPT.notified() => std::process::exit(signals::INTERRUPTED),
    };
    report::SESSION.get_or_init(|| runner.ctx.clone());
    let quietly = Job {
        is_quiet: true,
        ..job.clone()
    };
    for path in &args.init {
        tokio::select! {
            outcome = runner.run_file(path, &quietly) => outcome?,
            () = signals::INTERRUPT.notified() => std::process::exit(signals::INTERRUPTED),
        }
    }
    if is_at_prompt {
        return Ok(prompt::run(Arc::new(runner), job).await?);
    }
    if scripts.is_empty() {
        return runner
            .run_script(&io::read_to_string(io::stdin())?, Some("stdin"), &job)
            .await;
    }
    for script in scripts {
        match script {
            Script::Text(sql) => runner.run_script(&sql, None, &job).await?,
            Script::File(path) => runner.run_file(&path, &job).await?,
        }
    }
    Ok(())
}
