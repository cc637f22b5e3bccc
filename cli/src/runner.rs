//! Runs statements, one after another, in one session.

use std::sync::Arc;
use std::time::Instant;

use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion_dpp::{
    DppOptions, PruningMonitor, Replanner, SessionContextExt, SessionStateBuilderExt,
};

use crate::args::SessionArgs;
use crate::describe::{described_table, partition_columns};
use crate::output::{self, Style};
use crate::progress::Progress;
use crate::stock::StockTables;

pub(crate) struct Runner {
    pub(crate) ctx: SessionContext,
    /// `None` for stock DataFusion, which has nothing to report.
    monitor: Option<Arc<PruningMonitor>>,
}

impl Runner {
    pub(crate) async fn open(args: &SessionArgs, runtime: Arc<RuntimeEnv>) -> Result<Self> {
        let monitor = Arc::new(PruningMonitor::default());
        let mut options = DppOptions::default();
        // Each statement runs once, and at once.
        options.reuse_opening_listings = true;
        // Stock sessions accept `SET dpp.…` too, so that one script serves for both.
        let config = SessionConfig::new()
            .with_information_schema(true)
            .with_option_extension(options)
            .with_extension(Arc::clone(&monitor));
        let mut builder = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime)
            .with_default_features();
        if !args.stock {
            builder = builder
                .with_dynamic_partition_pruning()
                .with_cost_based_planner()
                .with_strict_sql();
        }
        #[cfg(feature = "distributed")]
        if !args.workers.is_empty() {
            builder = crate::cluster::coordinate(builder, &args.workers, args.stock)?;
        }
        let ctx = SessionContext::new_with_state(builder.build());

        if let Some(location) = &args.lake {
            ctx.register_lake(location).await?;
        }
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

    /// Runs each statement of `sql` and prints its rows, up to the first error.
    pub(crate) async fn run_script(&self, sql: &str, style: Style) -> Result<()> {
        for statement in self.ctx.parse_statements(sql) {
            self.run_statement(statement?, style).await?;
        }
        Ok(())
    }

    async fn run_statement(&self, statement: Statement, style: Style) -> Result<()> {
        // Forget what an earlier statement did before it failed.
        self.monitor.as_deref().map(PruningMonitor::take);
        let start = Instant::now();
        let (described, progress) = (described_table(&statement), Progress::start());
        // No row is printed before the last has come, so a statement can always start again.
        let mut replanner = Replanner::new();
        let rendered = loop {
            let run = async {
                let frame = self.ctx.execute_statement(statement.clone()).await?;
                let plan = frame.create_physical_plan().await?;
                progress.watch(&plan);
                output::render(execute_stream(plan, Arc::new(frame.task_ctx()))?, style).await
            };
            match run.await {
                Err(error) if replanner.learn_from(&self.ctx, &error) => {}
                outcome => break outcome?,
            }
        };
        let Some(rendered) = rendered else {
            return Ok(());
        };
        drop(progress);
        let mut report = format!(
            "{} rows in {:.3} s",
            rendered.rows,
            start.elapsed().as_secs_f64()
        );
        if let Some(monitor) = &self.monitor {
            report += &format!("; pruning {}", monitor.take());
        }
        rendered.print()?;
        eprintln!("{report}");
        if let Some(table) = described
            && let Some(columns) = partition_columns(&self.ctx, table).await
        {
            eprintln!("Partitioned by {}", columns.join(", "));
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
