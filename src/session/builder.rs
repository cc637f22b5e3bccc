//! Installs this crate while a session is built.

use std::sync::Arc;

use datafusion::catalog::TableFunction;
#[cfg(feature = "distributed")]
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::SessionConfig;

use super::other_tables;
use super::sealed::Sealed;
use crate::catalog::install_table_factories;
use crate::compat;
use crate::dml::PlanStatements;
use crate::format::{Rejects, install_arrow_format};
use crate::index::Lessons;
use crate::io::ByteCache;
use crate::prunable::RULE_NAME;
use crate::rule::{DynamicPartitionPruning, find_scan};
use crate::scan::OpenFiles;
use crate::settings::DppOptions;
use crate::sql::{
    CompareByMeaning, Definitions, MemoryTables, PreparedStatements, install_strict_sql,
};
use crate::table::{InquiryFunction, RejectsFunction};
use crate::write::PlanWrites;

/// Installs dynamic partition pruning while a session is built.
pub trait SessionStateBuilderExt: Sealed {
    /// Installs pruning, and all that this crate's tables need. The meaning of SQL over other tables stays as it is.
    ///
    /// | what it adds or replaces | why |
    /// | --- | --- |
    /// | the rule `DynamicPartitionPruning` | It prunes. A session that wants [nothing else](crate::DynamicPartitionPruning) can add just this. |
    /// | the `dpp.*` settings and the session's caches | `SET` works, and a repeated query takes fewer requests. |
    /// | `CREATE EXTERNAL TABLE` of Parquet, CSV and JSON | It opens a [`PartitionedListingTable`](crate::PartitionedListingTable), since a stock table lists everything. |
    /// | the table functions `partitions` and `rejects` | They list a table's partitions, and the records that were set aside. |
    /// | the rule `compare_partitions_by_meaning` | An inferred `day=20240304` compares as a date. |
    /// | the rule `PlanStatements` | It plans a `DELETE`, `UPDATE` or `MERGE` of our tables, and checks the columns and values of an `INSERT`. |
    /// | the rule `PlanWrites` | Every `COPY` takes effect whole or not at all, and refuses a folder that has data. No write enters a Delta or Iceberg table. |
    /// | the Arrow file format | Its `COPY` does the same, and a file with columns in another order is an error. |
    /// | the rules `PlanOtherTables` and `RemoveNotes` | A [`PrunableTable`](crate::PrunableTable) that no join prunes keeps its own pushdowns, and `EXPLAIN VERBOSE` says why a table was not pruned. |
    /// | a guard around `join_selection` | Only that rule sees our estimated value ranges. Others would take them for facts. |
    /// | guards around `LimitAggregation`, `FilterPushdown(Post)` and `push_down_filter` | A huge `LIMIT` does not abort the process, a join on structs loses no row, and a false `HAVING` keeps none. |
    /// | guards around `common_sub_expression_eliminate` and `extract_equijoin_predicate` | A constant time keeps its zone, and `=` never holds for two NULLs. |
    /// | the rule `compare_in_microseconds` | Comparing a time with `9999-12-31` does not overflow. |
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
    /// - Integer and decimal arithmetic fails when it overflows, and does not wrap around.
    /// - Intervals compare by length, instants are read in the session's zone, and a date plus hours is a timestamp.
    /// - `USING` joins keep their keys, long constants keep their digits, and a CTE is one table.
    /// - A clause that DataFusion would ignore is an error.
    ///
    /// `docs/sql.md` has the whole list. The last two items need a statement's text, so run it as a
    /// [`Query`](crate::Query), and not with `SessionContext::sql`.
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

    /// Lets estimates choose the order of joins, run a repeated subplan once, and aggregate early. It also runs
    /// groupings, hash joins and windows with operators that can spill. `dpp` and the Python package have it on.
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

    /// Adds the functions, subqueries and syntax that people bring from DuckDB, Athena and Spark, and with them
    /// [strict SQL](Self::with_strict_sql). `docs/everyday.md` lists them. Run statements as a [`Query`](crate::Query).
    ///
    /// Call it after `with_config` and `with_default_features`. On a cluster, call it for the workers' sessions too.
    ///
    /// ```
    /// # use datafusion_dpp::{Query, SessionContextExt, SessionStateBuilderExt};
    /// # use datafusion_dpp::datafusion::{self, execution::SessionStateBuilder, prelude::*};
    /// # #[tokio::main]
    /// # async fn main() -> datafusion::error::Result<()> {
    /// let state = SessionStateBuilder::new().with_default_features().with_everyday_sql();
    /// let ctx = SessionContext::new_with_state(state.build());
    /// for statement in ctx.parse_statements("SELECT year(DATE '2024-03-01') AS y, y + 1") {
    ///     assert_eq!(Query::new(&ctx, statement?).collect().await?[0].num_columns(), 2);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    #[cfg(feature = "everyday")]
    fn with_everyday_sql(self) -> Self;

    /// Installs all that `dpp` and the Python package have: pruning, the planner, strict SQL and, with its feature,
    /// everyday SQL.
    fn with_dpp_features(self) -> Self;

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
        keep_or_add::<Rejects>(config);
        keep_or_add::<crate::index::WriteTally>(config);
        keep_or_add::<Definitions>(config);
        keep_or_add::<MemoryTables>(config);
        keep_or_add::<PreparedStatements>(config);
        #[cfg(feature = "delta")]
        keep_or_add::<crate::index::DeltaLogs>(config);
        let extensions = &mut config.options_mut().extensions;
        if extensions.get::<DppOptions>().is_none() {
            extensions.insert(DppOptions::default());
        }
        install_table_factories(self.table_factories().get_or_insert_default());
        install_arrow_format(self.file_formats().get_or_insert_default());

        for function in InquiryFunction::ALL {
            let function = TableFunction::new(function.name.to_owned(), Arc::new(function));
            let functions = self.table_functions().get_or_insert_default();
            functions
                .entry(function.name().to_owned())
                .or_insert(Arc::new(function));
        }
        let rejects = Arc::new(TableFunction::new(
            "rejects".to_owned(),
            Arc::new(RejectsFunction),
        ));
        self.table_functions()
            .get_or_insert_default()
            .entry(rejects.name().to_owned())
            .or_insert(rejects);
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
        if !base
            .iter()
            .any(|rule| rule.name() == PlanWrites::USUAL.name())
        {
            base.insert(0, Arc::new(PlanWrites::USUAL));
        }
        let mut rules = base.iter().chain(&added);
        if rules.any(|rule| rule.name() == RULE_NAME) {
            return self;
        }
        self.with_physical_optimizer_rule(Arc::new(DynamicPartitionPruning::new()))
    }

    fn with_strict_sql(self) -> Self {
        install_strict_sql(self)
    }

    fn with_cost_based_planner(self) -> Self {
        let builder = crate::planner::install(self.with_dynamic_partition_pruning(), find_scan);
        crate::operators::install(builder)
    }

    #[cfg(feature = "everyday")]
    fn with_everyday_sql(self) -> Self {
        crate::sql::install_everyday_sql(self.with_dynamic_partition_pruning().with_strict_sql())
    }

    fn with_dpp_features(self) -> Self {
        let builder = self.with_cost_based_planner().with_strict_sql();
        #[cfg(feature = "everyday")]
        let builder = builder.with_everyday_sql();
        builder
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
