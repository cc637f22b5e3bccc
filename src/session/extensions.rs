//! The extension traits that install this crate in a session.

use std::sync::Arc;

use datafusion::catalog::TableFunction;
use datafusion::common::{ParamValues, Result, TableReference};
use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;

use super::other_tables;
use crate::catalog::{
    Conversion, ScriptStatement, convert_all, enable_paths, execute_statement, forbid_paths,
    install_table_factories, parse_script, register_lake,
};
use crate::compat;
use crate::dml::PlanStatements;
use crate::index::{Lessons, PartitionedListingOptions};
use crate::io::ByteCache;
use crate::prunable::RULE_NAME;
use crate::rule::{DynamicPartitionPruning, find_scan};
use crate::scan::OpenFiles;
use crate::settings::DppOptions;
use crate::table::{CompareByMeaning, PartitionedListingTable, PartitionsFunction};
use crate::write::PlanWrites;

/// Installs dynamic partition pruning while a session is built.
pub trait SessionStateBuilderExt: sealed::Sealed {
    /// Adds the `dpp.*` settings and the optimizer rule, and makes `CREATE EXTERNAL TABLE` open
    /// Parquet, CSV and JSON files as [`PartitionedListingTable`](crate::PartitionedListingTable)s.
    ///
    /// Call it after `with_config` and `with_default_features`, which replace what it adds.
    /// Calling it twice is harmless.
    ///
    /// ```
    /// use datafusion_dpp::SessionStateBuilderExt;
    /// use datafusion_dpp::datafusion::execution::SessionStateBuilder;
    ///
    /// let state = SessionStateBuilder::new()
    ///     .with_default_features()
    ///     .with_dynamic_partition_pruning()
    ///     .build();
    /// ```
    fn with_dynamic_partition_pruning(self) -> Self;

    /// Makes right, or refuses, the SQL that DataFusion answers wrongly. `dpp` and the Python package
    /// have it on.
    ///
    /// - Integer `+`, `-`, `*` and `sum` fail when they overflow, and do not wrap around.
    /// - A date plus hours is a timestamp.
    /// - `percentile_cont` of decimals is a double, and is not cut to their scale.
    /// - `TABLESAMPLE`, and a `VERSION AS OF` that nothing applies, are errors, and are not ignored.
    /// - `EXCEPT ALL` and `INTERSECT ALL` count duplicates, in statements that go through
    ///   [`execute_statement`](SessionContextExt::execute_statement).
    ///
    /// Call it after `with_config` and `with_default_features`. On a cluster, call it for the workers'
    /// sessions too, since plans then name its functions.
    ///
    /// ```
    /// # use datafusion_dpp::SessionStateBuilderExt;
    /// # use datafusion_dpp::datafusion::{self, execution::SessionStateBuilder, prelude::*};
    /// # #[tokio::main]
    /// # async fn main() -> datafusion::error::Result<()> {
    /// let state = SessionStateBuilder::new().with_default_features().with_strict_sql();
    /// let ctx = SessionContext::new_with_state(state.build());
    /// assert!(ctx.sql("SELECT 9223372036854775807 + 1").await?.collect().await.is_err());
    /// # Ok(())
    /// # }
    /// ```
    fn with_strict_sql(self) -> Self;

    /// Lets estimates choose the order of joins, run a repeated subplan once, and aggregate early. `dpp` and
    /// the Python package have it on.
    ///
    /// Call it after `with_config` and `with_default_features`. It raises
    /// `datafusion.execution.perfect_hash_join_small_build_threshold` from its default.
    ///
    /// ```
    /// use datafusion_dpp::SessionStateBuilderExt;
    /// use datafusion_dpp::datafusion::execution::SessionStateBuilder;
    ///
    /// let state = SessionStateBuilder::new()
    ///     .with_default_features()
    ///     .with_dynamic_partition_pruning()
    ///     .with_cost_based_planner()
    ///     .build();
    /// ```
    fn with_cost_based_planner(self) -> Self;

    /// Installs pruning together with datafusion-distributed's planner, in place of that crate's
    /// `with_distributed_planner`. Pruning is then resolved before the plan is cut into stages.
    ///
    /// The session still needs the engine's worker resolver. Workers need nothing of this crate.
    #[cfg(feature = "distributed")]
    fn with_distributed_partition_pruning(self) -> Self;

    /// Does what [`with_distributed_partition_pruning`](Self::with_distributed_partition_pruning) does, and runs
    /// queries on the workers at `urls`, with the secret and the TLS of their [`Cluster`](crate::Cluster).
    #[cfg(feature = "distributed")]
    fn with_workers(
        self,
        cluster: &crate::cluster::Cluster,
        urls: &[impl AsRef<str>],
    ) -> Result<Self>
    where
        Self: Sized;
}

impl SessionStateBuilderExt for SessionStateBuilder {
    fn with_dynamic_partition_pruning(mut self) -> Self {
        let config = self.config().get_or_insert_default();
        keep_or_add::<OpenFiles>(config);
        keep_or_add::<ByteCache>(config);
        keep_or_add::<Lessons>(config);
        #[cfg(feature = "delta")]
        keep_or_add::<crate::index::DeltaLogs>(config);
        let extensions = &mut config.options_mut().extensions;
        if extensions.get::<DppOptions>().is_none() {
            extensions.insert(DppOptions::default());
        }
        install_table_factories(self.table_factories().get_or_insert_default());

        let function = TableFunction::new(
            PartitionsFunction::NAME.to_owned(),
            Arc::new(PartitionsFunction),
        );
        let functions = self.table_functions().get_or_insert_default();
        functions
            .entry(function.name().to_owned())
            .or_insert(Arc::new(function));
        // It must see the types of a comparison before they are coerced.
        let analyzer = &mut self.analyzer().get_or_insert_default().rules;
        if !analyzer
            .iter()
            .any(|rule| rule.name() == CompareByMeaning.name())
        {
            analyzer.insert(0, Arc::new(CompareByMeaning));
            analyzer.insert(0, Arc::new(PlanStatements));
        }

        compat::install_logical(&mut self.optimizer().get_or_insert_default().rules);

        let added = self.physical_optimizer_rules().clone().unwrap_or_default();
        let base = &mut self.physical_optimizers().get_or_insert_default().rules;
        compat::install(base, find_scan);
        other_tables::install(base);
        if !base.iter().any(|rule| rule.name() == PlanWrites.name()) {
            base.insert(0, Arc::new(PlanWrites));
        }
        let mut rules = base.iter().chain(&added);
        if rules.any(|rule| rule.name() == RULE_NAME) {
            return self;
        }
        self.with_physical_optimizer_rule(Arc::new(DynamicPartitionPruning::new()))
    }

    fn with_strict_sql(self) -> Self {
        compat::install_strict_sql(self)
    }

    fn with_cost_based_planner(self) -> Self {
        crate::planner::install(self.with_dynamic_partition_pruning(), find_scan)
    }

    #[cfg(feature = "distributed")]
    fn with_distributed_partition_pruning(self) -> Self {
        crate::resolve::install(self.with_dynamic_partition_pruning())
    }

    #[cfg(feature = "distributed")]
    fn with_workers(
        self,
        cluster: &crate::cluster::Cluster,
        urls: &[impl AsRef<str>],
    ) -> Result<Self> {
        cluster.connect(self.with_distributed_partition_pruning(), urls)
    }
}

fn keep_or_add<T: Default + Send + Sync + 'static>(config: &mut SessionConfig) {
    if config.get_extension::<T>().is_none() {
        config.set_extension(Arc::new(T::default()));
    }
}

/// Installs dynamic partition pruning in a context that exists already, and gives it tables.
pub trait SessionContextExt: sealed::Sealed {
    /// Does what [`SessionStateBuilderExt::with_dynamic_partition_pruning`] does, for this context
    /// and its clones.
    ///
    /// Tables, stores, functions and settings stay. Tables that were registered before stay what
    /// they were, until [`convert_listing_tables`](Self::convert_listing_tables). Prepared
    /// statements must be prepared again, because DataFusion drops them when it rebuilds a session.
    ///
    /// ```
    /// use datafusion_dpp::SessionContextExt;
    /// use datafusion_dpp::datafusion::prelude::SessionContext;
    ///
    /// let ctx = SessionContext::new().with_dynamic_partition_pruning();
    /// ```
    fn with_dynamic_partition_pruning(self) -> Self;

    /// Lets SQL name a folder, a file or a glob in place of a table, in this context and its clones.
    ///
    /// Whoever writes the SQL can then read whatever this process can.
    ///
    /// ```
    /// # use datafusion_dpp::SessionContextExt;
    /// # use datafusion_dpp::datafusion::{self, prelude::*};
    /// # #[tokio::main]
    /// # async fn main() -> datafusion::error::Result<()> {
    /// let ctx = SessionContext::new().with_dynamic_partition_pruning().with_path_tables();
    /// let rows = ctx.sql("SELECT * FROM 'data/lake/sales/*-01/*.parquet'").await?;
    /// assert_eq!(rows.count().await?, 3);
    /// # Ok(())
    /// # }
    /// ```
    fn with_path_tables(self) -> Self;

    /// Keeps SQL that goes through [`execute_statement`](Self::execute_statement) to the tables that it is given.
    ///
    /// It can then name no path or URL: not as a table, in `CREATE EXTERNAL TABLE`, in `COPY`, or in a
    /// `datafusion.runtime` setting. It can still write to those tables.
    fn without_paths(self) -> Self;

    /// The counterpart of `read_parquet` and its kin: the rows at a path, URL or glob, in a table
    /// that joins can prune. With the `delta` feature, that may be a Delta table, and with `iceberg` an Iceberg table.
    ///
    /// ```
    /// # use datafusion_dpp::SessionContextExt;
    /// # use datafusion_dpp::datafusion::{self, prelude::*};
    /// # #[tokio::main]
    /// # async fn main() -> datafusion::error::Result<()> {
    /// let ctx = SessionContext::new().with_dynamic_partition_pruning();
    /// let sales = ctx.read_partitioned("data/lake/sales", Default::default()).await?;
    /// let days = ctx.read_partitioned("data/lake/days", Default::default()).await?;
    /// let holidays = days.filter(col("holiday"))?.select([col("day").alias("holiday")])?;
    /// let joined = sales.join(holidays, JoinType::Inner, &["day"], &["holiday"], None)?;
    /// assert_eq!(joined.count().await?, 6);
    /// # Ok(())
    /// # }
    /// ```
    fn read_partitioned(
        &self,
        url: &str,
        options: PartitionedListingOptions,
    ) -> impl Future<Output = Result<DataFrame>> + Send;

    /// The counterpart of `register_parquet` and its kin: registers the table that
    /// [`read_partitioned`](Self::read_partitioned) would read.
    fn register_partitioned(
        &self,
        name: impl Into<TableReference> + Send,
        url: &str,
        options: PartitionedListingOptions,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Offers each subfolder and each data file at a path or URL as a table of the default schema.
    ///
    /// Each is opened on first use. A table that is registered wins over a folder of its name, and a
    /// folder over a file.
    fn register_lake(&self, url: &str) -> impl Future<Output = Result<()>> + Send;

    /// Offers each database of a [`Catalog`](crate::Catalog) as a schema, beside the session's own.
    ///
    /// A table is looked up by each statement that uses it, and cannot be written. `SHOW TABLES` lists the tables
    /// only through [`execute_statement`](Self::execute_statement).
    #[cfg(feature = "catalogs")]
    fn attach_catalog(
        &self,
        catalog: crate::catalog::Catalog,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Replaces each partitioned `ListingTable` of this context with a
    /// [`PartitionedListingTable`](crate::PartitionedListingTable) of the same columns, and says for
    /// every `ListingTable` whether it did.
    ///
    /// The new table skips hidden files, matches columns by name in any case, and lists afresh for
    /// each query. Views and data frames that were made before keep the old one.
    fn convert_listing_tables(&self) -> impl Future<Output = Result<Vec<Conversion>>> + Send;

    /// Parses a script for [`execute_statement`](Self::execute_statement), up to and including its
    /// first faulty statement. Beside DataFusion's SQL, it knows `INSERT … BY NAME`, `t VERSION AS OF 3` and
    /// `t TIMESTAMP AS OF '…'`.
    ///
    /// ```
    /// # use datafusion_dpp::SessionContextExt;
    /// # use datafusion_dpp::datafusion::{self, prelude::*};
    /// # #[tokio::main]
    /// # async fn main() -> datafusion::error::Result<()> {
    /// let ctx = SessionContext::new().with_dynamic_partition_pruning();
    /// let script = "CREATE TABLE t (a INT, b INT); INSERT INTO t BY NAME SELECT 2 AS b, 1 AS a";
    /// for statement in ctx.parse_statements(script) {
    ///     ctx.execute_statement(statement?).await?.collect().await?;
    /// }
    /// assert_eq!(ctx.sql("SELECT * FROM t WHERE a = 1").await?.count().await?, 1);
    /// # Ok(())
    /// # }
    /// ```
    fn parse_statements(&self, sql: &str) -> Vec<Result<Statement>>;

    /// Like [`parse_statements`](Self::parse_statements), with the place of each statement.
    fn parse_script(&self, sql: &str) -> Vec<ScriptStatement>;

    /// Like `sql`, for a parsed statement, but first opens all its tables concurrently.
    ///
    /// Only so can `partitions('t')` be the first use of a lake's table, and `CREATE TABLE` take the
    /// name of one of its files. With `dpp.reuse_opening_listings`, the data frame keeps the listings
    /// that opening made for all its runs, so run it once, and at once.
    fn execute_statement(
        &self,
        statement: Statement,
    ) -> impl Future<Output = Result<DataFrame>> + Send;

    /// Like [`execute_statement`](Self::execute_statement), with values for `$name` or `$1`.
    ///
    /// The statement is planned with the values' own types. It may be a write or `CREATE TABLE AS`.
    fn execute_statement_with_params(
        &self,
        statement: Statement,
        params: impl Into<ParamValues> + Send,
    ) -> impl Future<Output = Result<DataFrame>> + Send;
}

impl SessionContextExt for SessionContext {
    fn with_dynamic_partition_pruning(self) -> Self {
        let shared = self.state_ref();
        let mut state = shared.write();
        let rules = state.physical_optimizers();
        let has_rule = |name: &str| rules.iter().any(|rule| rule.name() == name);
        let has_rules = has_rule(RULE_NAME) && has_rule(PlanWrites.name());
        if has_rules
            && state
                .config_options()
                .extensions
                .get::<DppOptions>()
                .is_some()
        {
            install_table_factories(state.table_factories_mut());
        } else {
            *state = SessionStateBuilder::new_from_existing(state.clone())
                .with_session_id(state.session_id().to_owned())
                .with_dynamic_partition_pruning()
                .build();
        }
        drop(state);
        self
    }

    fn with_path_tables(self) -> Self {
        enable_paths(&self);
        self
    }

    fn without_paths(self) -> Self {
        forbid_paths(&self);
        self
    }

    async fn read_partitioned(
        &self,
        url: &str,
        options: PartitionedListingOptions,
    ) -> Result<DataFrame> {
        let table = PartitionedListingTable::open_with_options(&self.state(), url, options).await?;
        self.read_table(Arc::new(table))
    }

    async fn register_partitioned(
        &self,
        name: impl Into<TableReference> + Send,
        url: &str,
        options: PartitionedListingOptions,
    ) -> Result<()> {
        let table = PartitionedListingTable::open_with_options(&self.state(), url, options).await?;
        self.register_table(name, Arc::new(table)).map(drop)
    }

    async fn register_lake(&self, url: &str) -> Result<()> {
        register_lake(self, url).await
    }

    #[cfg(feature = "catalogs")]
    async fn attach_catalog(&self, catalog: crate::catalog::Catalog) -> Result<()> {
        crate::catalog::attach_catalog(self, catalog).await
    }

    async fn convert_listing_tables(&self) -> Result<Vec<Conversion>> {
        convert_all(self).await
    }

    fn parse_statements(&self, sql: &str) -> Vec<Result<Statement>> {
        self.parse_script(sql)
            .into_iter()
            .map(|one| one.statement)
            .collect()
    }

    fn parse_script(&self, sql: &str) -> Vec<ScriptStatement> {
        parse_script(&self.state(), sql)
    }

    async fn execute_statement(&self, statement: Statement) -> Result<DataFrame> {
        execute_statement(self, statement, None).await
    }

    async fn execute_statement_with_params(
        &self,
        statement: Statement,
        params: impl Into<ParamValues> + Send,
    ) -> Result<DataFrame> {
        execute_statement(self, statement, Some(params.into())).await
    }
}

/// Keeps other crates from implementing the traits, so that they can gain methods.
mod sealed {
    use datafusion::execution::SessionStateBuilder;
    use datafusion::prelude::SessionContext;

    #[allow(unreachable_pub)]
    pub trait Sealed {}
    impl Sealed for SessionStateBuilder {}
    impl Sealed for SessionContext {}
}
