//! Installs this crate in a context that exists already, and gives it tables and statements.

use std::sync::Arc;

use datafusion::common::{ParamValues, Result, TableReference};
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;

use super::builder::SessionStateBuilderExt;
use super::sealed::Sealed;
use crate::catalog::{
    Conversion, convert_all, enable_paths, forbid_paths, install_table_factories, register_lake,
};
use crate::index::{
    PartitionedListingOptions, WriteCounts, WriteTally, cancel_writes_of,
    wait_for_cancelled_writes_of,
};
use crate::prunable::RULE_NAME;
use crate::settings::DppOptions;
use crate::sql::{ScriptStatement, execute_statement, parse_script};
use crate::table::PartitionedListingTable;
use crate::write::PlanWrites;

/// Installs dynamic partition pruning in a context that exists already, and gives it tables.
pub trait SessionContextExt: Sealed {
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

    /// Like `sql`, for a parsed statement, but first opens all its tables concurrently. A [`Query`](crate::Query)
    /// does this too, and also runs the statement.
    ///
    /// With plain `sql`, `partitions('t')` cannot be the first use of a lake's table, and `CREATE TABLE` cannot take
    /// the name of a lake's file. With `dpp.reuse_opening_listings`, the data frame keeps the listings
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

    /// Cancels the writes that this session is running, and waits until each has been undone or, if it was
    /// committing, finished. Other sessions' writes go on, and this one can write again.
    fn cancel_writes(&self) -> impl Future<Output = ()> + Send;

    /// Like [`wait_for_cancelled_writes`](crate::wait_for_cancelled_writes), for this session's writes alone.
    fn wait_for_cancelled_writes(&self) -> impl Future<Output = ()> + Send;

    /// How many of this session's writes have taken effect, have been undone, or are still running.
    fn write_counts(&self) -> WriteCounts;
}

impl SessionContextExt for SessionContext {
    fn with_dynamic_partition_pruning(self) -> Self {
        let shared = self.state_ref();
        let mut state = shared.write();
        let rules = state.physical_optimizers();
        let has_rule = |name: &str| rules.iter().any(|rule| rule.name() == name);
        let has_rules = has_rule(RULE_NAME) && has_rule(PlanWrites::USUAL.name());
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

    fn write_counts(&self) -> WriteCounts {
        let tally = self
            .state_ref()
            .read()
            .config()
            .get_extension::<WriteTally>();
        tally.map(|tally| *tally.0.lock()).unwrap_or_default()
    }

    async fn cancel_writes(&self) {
        cancel_writes_of(&self.session_id()).await;
    }

    async fn wait_for_cancelled_writes(&self) {
        wait_for_cancelled_writes_of(&self.session_id()).await;
    }
}
