//! The command line's spelling. Scripts rely on it.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::output::Format;
use crate::report::Summary;

/// Run SQL over Hive-style lakes, with dynamic partition pruning.
///
/// With no -c or -f, reads SQL from a pipe, or opens a prompt on a terminal.
#[derive(Debug, Parser)]
#[command(name = "dpp", version, args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(crate) session: SessionArgs,

    /// How to print result rows
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub(crate) format: Format,

    /// The most rows that a table shows on a terminal; 0 shows all
    #[arg(long, value_name = "N", default_value_t = 100)]
    pub(crate) max_rows: usize,

    /// How to report on each statement, and on an error, to stderr
    #[arg(long, value_enum, default_value_t = Summary::Text)]
    pub(crate) summary: Summary,

    /// Text for $NAME, which is bound as a value; may be repeated
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parameter)]
    pub(crate) params: Vec<(String, String)>,

    /// SQL to run; may be repeated and mixed with -f
    #[arg(
        short = 'c',
        long = "command",
        value_name = "SQL",
        allow_hyphen_values = true
    )]
    sql: Vec<String>,

    /// A file of SQL to run; may be repeated and mixed with -c
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,

    /// A file of SQL to run first, such as views and tables, whose results are not printed; may be repeated
    #[arg(long, value_name = "FILE")]
    pub(crate) init: Vec<PathBuf>,

    #[command(subcommand)]
    pub(crate) command: Option<Command>,
}

#[derive(Debug, Default, clap::Args)]
pub(crate) struct SessionArgs {
    /// Offer each subfolder and data file of this path, or s3://, gs:// or az:// URL, as a table
    #[arg(long, value_name = "URL")]
    pub(crate) lake: Option<String>,

    /// Offer the databases of glue://, thrift://HOST:PORT or an Iceberg REST catalog's URL as schemas
    #[cfg(feature = "catalogs")]
    #[arg(long, value_name = "URL")]
    pub(crate) catalog: Option<String>,

    /// Use stock DataFusion tables and no pruning rule, for comparison
    #[arg(long)]
    pub(crate) stock: bool,

    /// Run queries on these `dpp worker` processes
    #[cfg(feature = "distributed")]
    #[arg(long, value_name = "URL,URL", value_delimiter = ',')]
    pub(crate) workers: Vec<String>,

    #[command(flatten)]
    pub(crate) process: ProcessArgs,
}

/// What a coordinator and a worker have in common.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct ProcessArgs {
    /// The memory to keep within, such as 4G [default: 60% of the machine's or the container's]
    #[arg(long, value_name = "SIZE")]
    pub(crate) memory_limit: Option<String>,

    /// How many threads compute [default: one for each core]
    #[arg(long, value_name = "N")]
    pub(crate) threads: Option<usize>,

    /// Where to spill, and to keep a long result [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    pub(crate) temp_dir: Option<PathBuf>,

    /// Send no credentials to object stores, as for a public bucket
    #[arg(long)]
    pub(crate) anonymous: bool,

    /// A file with the workers' secret [default: DPP_WORKER_SECRET, or else ~/.dpp_worker_secret]
    #[cfg(feature = "distributed")]
    #[arg(long, value_name = "FILE")]
    pub(crate) secret_file: Option<PathBuf>,

    /// The authority that has signed the workers' certificates, as PEM [default: the system's]
    #[cfg(feature = "distributed")]
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_ca: Option<PathBuf>,

    /// Let the workers' secret and rows cross the network without TLS
    #[cfg(feature = "distributed")]
    #[arg(long)]
    pub(crate) trusted_network: bool,
}

#[cfg(feature = "distributed")]
#[derive(Debug, clap::Args)]
pub(crate) struct WorkerArgs {
    /// Any address beyond loopback needs TLS, or --trusted-network
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50051")]
    pub(crate) listen: String,

    /// Serve TLS with this certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub(crate) tls_cert: Option<PathBuf>,

    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub(crate) tls_key: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) process: ProcessArgs,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run TPC-DS q6 with and without pruning, and compare
    Demo(DemoArgs),
    /// Work with data derived from TPC-DS
    #[command(subcommand)]
    Tpcds(TpcdsCommand),
    /// Serve as a worker for `dpp --workers`
    #[cfg(feature = "distributed")]
    Worker(WorkerArgs),
}

#[derive(Debug, clap::Args)]
pub(crate) struct DemoArgs {
    /// Where to keep the generated tables
    #[arg(long, value_name = "DIR", default_value = "data/generated/demo", value_parser = local_folder)]
    pub(crate) dir: PathBuf,

    /// The TPC-DS scale factor
    #[arg(long, value_name = "N", default_value_t = 0.1, value_parser = scale)]
    pub(crate) scale: f64,
}

#[derive(Debug, Subcommand)]
pub(crate) enum TpcdsCommand {
    /// Write the tables as Parquet, the fact tables partitioned by their date key
    Generate(GenerateArgs),
}

#[derive(Debug, clap::Args)]
pub(crate) struct GenerateArgs {
    /// The scale factor: 1 is about 650 MB of Parquet
    #[arg(long, value_name = "N", value_parser = scale)]
    pub(crate) scale: f64,

    /// The folder to write the tables into
    #[arg(long, value_name = "DIR", value_parser = local_folder)]
    pub(crate) out: PathBuf,

    /// The tables to write [default: all 24]
    #[arg(long, value_name = "TABLE", value_delimiter = ',', num_args = 1..)]
    pub(crate) tables: Vec<String>,

    /// Spread each partition's rows over this many files
    #[arg(long, value_name = "N", default_value = "1")]
    pub(crate) files_per_partition: NonZeroUsize,
}

fn parameter(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim_start_matches('$').to_owned(), value.to_owned()))
}

fn scale(text: &str) -> Result<f64, &'static str> {
    let scale = text
        .parse()
        .ok()
        .filter(|scale| *scale > 0.0 && *scale <= 100_000.0);
    scale.ok_or("expected a number above 0 and at most 100000")
}

#[derive(Debug)]
pub(crate) enum Script {
    Text(String),
    File(PathBuf),
}

impl Args {
    pub(crate) fn process(&self) -> &ProcessArgs {
        match &self.command {
            #[cfg(feature = "distributed")]
            Some(Command::Worker(worker)) => &worker.process,
            _ => &self.session.process,
        }
    }

    /// Also returns the -c and -f arguments, in the order in which they were given.
    pub(crate) fn parse_with_scripts() -> (Self, Vec<Script>) {
        let matches = Self::command().get_matches();
        let args = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let texts = positions("sql").zip(args.sql.iter().cloned().map(Script::Text));
        let files = positions("file").zip(args.file.iter().cloned().map(Script::File));
        let mut scripts: Vec<_> = texts.chain(files).collect();
        scripts.sort_by_key(|(position, _)| *position);
        (
            args,
            scripts.into_iter().map(|(_, script)| script).collect(),
        )
    }
}

/// Taken as a path, `s3://lake` would make a folder named `s3:`.
fn local_folder(text: &str) -> Result<PathBuf, &'static str> {
    match text.contains("://") {
        true => Err("expected a local folder, not a URL. Generate there, and copy the files"),
        false => Ok(text.into()),
    }
}
