//! Runs statements, one after another, in one session.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion_dpp::{PruningMonitor, Query, SessionContextExt, SessionStateBuilderExt};
use tokio::sync::SetOnce;

use crate::args::SessionArgs;
use crate::describe::{described_table, partition_columns};
use crate::output::{self, Style};
use crate::process::Process;
use crate::progress::Progress;
use crate::report::{Failure, Place, Summary, say};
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
        let progress = Progress::start(Arc::clone(&job.cancelled));
        let mut query = Query::new(&self.ctx, statement);
        if !job.params.is_empty() {
            query = query.with_params(job.params.clone());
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
        let rendered = rendered.await?;
        let Some(rendered) = rendered.filter(|_| !job.cancelled.initialized()) else {
            return Ok(());
        };
        drop(progress);
        let (rows, time) = (rendered.rows, start.elapsed());
        rendered.print(&job.cancelled)?;
        job.summary.of_statement(
            place,
            rows,
            time,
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
