//! Runs statements, one after another, in one session.

use std::collections::HashMap;
use std::future::ready;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::format::ExplainStatementOptions;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion_dpp::{PruningMonitor, Query, SessionContextExt, SessionStateBuilderExt};
use futures::TryStreamExt;
use tokio::sync::SetOnce;

use crate::analysis;
use crate::args::SessionArgs;
use crate::describe::{described_table, partition_columns};
use crate::output::{self, Format, Style};
use crate::process::Process;
use crate::progress::Progress;
use crate::report::{Failure, Place, Summary, Work, say};
use crate::stock::StockTables;

/// The most characters of a statement that an error quotes.
const QUOTED: usize = 80;

/// How statements are to be run.
#[derive(Clone)]
pub(crate) struct Job {
    pub(crate) style: Style,
    pub(crate) summary: Summary,
    pub(crate) params: HashMap<String, ScalarValue>,
    pub(crate) cancelled: Arc<SetOnce<()>>,
    /// Whether to print nothing but an error.
    pub(crate) is_quiet: bool,
}

pub(crate) struct Runner {
    pub(crate) ctx: SessionContext,
    /// `None` for stock DataFusion, which has nothing to report.
    monitor: Option<Arc<PruningMonitor>>,
}

impl Runner {
    pub(crate) async fn open(args: &SessionArgs, process: &Process) -> Result<Self> {
        let monitor = Arc::new(PruningMonitor::default());
        let mut builder = process.resources.session(Arc::clone(&process.runtime));
        let config = builder.config().get_or_insert_default();
        config.set_extension(Arc::clone(&monitor));
        // Each statement runs once, and at once.
        config
            .options_mut()
            .set("dpp.reuse_opening_listings", "true")?;
        if !args.stock {
            builder = builder.with_dpp_features();
        }
        #[cfg(feature = "distributed")]
        if !args.workers.is_empty() {
            builder = crate::cluster::coordinate(builder, args)?;
        }
        let ctx = SessionContext::new_with_state(builder.build());

        let lake = async {
            match &args.lake {
                Some(location) => ctx.register_lake(location).await,
                None => Ok(()),
            }
        };
        let catalog = async {
            #[cfg(feature = "catalogs")]
            if let Some(url) = &args.catalog {
                let catalog =
                    datafusion_dpp::Catalog::new(url)?.with_stores(Arc::clone(&process.stores));
                ctx.attach_catalog(catalog).await?;
            }
            Ok(())
        };
        tokio::try_join!(lake, catalog)?;
        let ctx = if args.stock {
            StockTables::install(&ctx)?;
            ctx
        } else {
            ctx.with_path_tables()
        };
        Ok(Self {
            ctx,
            monitor: (!args.stock).then_some(monitor),
        })
    }

    pub(crate) async fn run_file(&self, path: &Path, job: &Job) -> Result<(), Failure> {
        let name = path.display().to_string();
        let sql = std::fs::read_to_string(path)
            .map_err(|error| exec_datafusion_err!("Cannot read {name}: {error}"))?;
        self.run_script(&sql, Some(&name), job).await
    }

    /// Runs each statement of `sql`, which may have a file's `name`, and prints its rows, up to the first error.
    pub(crate) async fn run_script(
        &self,
        sql: &str,
        name: Option<&str>,
        job: &Job,
    ) -> Result<(), Failure> {
        let statements = self.ctx.parse_script(sql);
        let lines = Vec::from_iter(sql.trim_start_matches('\u{feff}').lines());
        let script = name.or((statements.len() > 1).then_some("the script"));
        for (number, parsed) in (1..).zip(statements) {
            let line = lines.get(parsed.line.saturating_sub(1)).unwrap_or(&"");
            // A constant may be a URL with a password.
            let words = line
                .chars()
                .skip(parsed.column.saturating_sub(1))
                .take_while(|c| !";'\"".contains(*c));
            let mut first_words: String = words.take(QUOTED).collect();
            if let Some(at) = first_words.to_ascii_lowercase().find("secret") {
                first_words.truncate(at + "secret".len());
            }
            let place = Place {
                script: script.map(str::to_owned),
                line: parsed.line,
                number,
                first_words,
            };
            let outcome = async { self.run_statement(parsed.statement?, &place, job).await }.await;
            outcome.map_err(|error| Failure {
                error,
                place: Some(place),
            })?;
        }
        Ok(())
    }

    async fn run_statement(&self, statement: Statement, place: &Place, job: &Job) -> Result<()> {
        // Forget what an earlier statement did before it failed.
        self.monitor.as_deref().map(PruningMonitor::take);
        let start = Instant::now();
        let described = described_table(&statement);
        let is_plain_analysis = matches!(&statement, Statement::Explain(explain) if explain.options == ExplainStatementOptions { analyze: true, ..Default::default() });
        let progress = Progress::start(Arc::clone(&job.cancelled));
        let mut query = Query::new(&self.ctx, statement);
        if !job.params.is_empty() {
            query = query.with_params(job.params.clone());
        }
        if job.is_quiet {
            return query
                .run(|_, rows| rows.try_for_each(|_| ready(Ok(()))))
                .await;
        }
        let is_count = matches!(
            query.frame().await?.logical_plan(),
            LogicalPlan::Dml(_) | LogicalPlan::Copy(_)
        );
        // No row is printed before the last has come, so a statement can always start again.
        let rendered = query.run(|plan, rows| {
            progress.watch(&plan);
            output::render(rows, &job.style, is_count)
        });
        let mut rendered = rendered.await?;
        let plan = progress.plan();
        // Any other format is for programs, and keeps DataFusion's own text.
        if let Some(tree) = plan
            .as_ref()
            .filter(|_| is_plain_analysis && job.style.format == Format::Table)
            .and_then(analysis::tree)
        {
            rendered = Some(output::render_text(&tree, &job.style)?);
        }
        let Some(rendered) = rendered.filter(|_| !job.cancelled.initialized()) else {
            return Ok(());
        };
        drop(progress);
        let (rows, time) = (rendered.rows, start.elapsed());
        rendered.print(&job.cancelled)?;
        let total = |metric| {
            plan.as_ref()
                .map_or(0, |plan| analysis::total(plan, metric))
        };
        let work = Work {
            rows,
            time,
            bytes_read: total(analysis::bytes_read),
            bytes_spilled: total(analysis::bytes_spilled),
        };
        job.summary.of_statement(
            place,
            work,
            self.monitor.as_deref().map(PruningMonitor::take),
        );
        if let (Some(table), Summary::Text) = (described, job.summary)
            && let Some(columns) = partition_columns(&self.ctx, table).await
        {
            say(format_args!("Partitioned by {}", columns.join(", ")));
        }
        Ok(())
    }

    /// Plans a single statement.
    pub(crate) async fn sql(&self, sql: &str) -> Result<DataFrame> {
        let state = self.ctx.state();
        self.ctx
            .execute_statement(
                state.sql_to_statement(sql, &state.config_options().sql_parser.dialect)?,
            )
            .await
    }
}
