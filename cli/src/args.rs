//! The command line's spelling. Scripts rely on it.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::output::Format;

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

    #[command(subcommand)]
    pub(crate) command: Option<Command>,
}

#[derive(Debug, Default, clap::Args)]
pub(crate) struct SessionArgs {
    /// Offer each subfolder and data file of this path, or s3://, gs:// or az:// URL, as a table
    #[arg(long, value_name = "URL")]
    pub(crate) lake: Option<String>,

    /// Use stock DataFusion tables and no pruning rule, for comparison
    #[arg(long)]
    pub(crate) stock: bool,

    /// Run queries on these `dpp worker` processes
    #[cfg(feature = "distributed")]
    #[arg(long, value_name = "URL,URL", value_delimiter = ',', value_parser = crate::cluster::worker_url)]
    pub(crate) workers: Vec<url::Url>,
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
    Worker {
        /// Workers have no authentication: anyone who can connect can use their files and stores
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50051")]
        listen: String,
    },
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
