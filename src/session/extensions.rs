//! The extension traits that install this crate in a session.

use std::sync::Arc;

use datafusion::catalog::TableFunction;
use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::AnalyzerRule;
use datafusion::prelude::SessionContext;

use super::factory;
use crate::compat;
use crate::hive::{CompareByMeaning, OpenFiles, PartitionsFunction};
use crate::rule::{DynamicPartitionPruning, find_scan};
use crate::settings::DppOptions;

/// Installs dynamic partition pruning while a session is built.
pub trait SessionStateBuilderExt: sealed::Sealed {
    /// Adds the `dpp.*` settings and the optimizer rule, and makes `CREATE EXTERNAL TABLE` open
    /// partitioned locations as [`PartitionedListingTable`](crate::PartitionedListingTable)s.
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

    /// Installs pruning together with datafusion-distributed's planner, in place of that crate's
    /// `with_distributed_planner`. Pruning is then resolved before the plan is cut into stages.
    ///
    /// The session still needs the engine's worker resolver. Workers need nothing of this crate.
    #[cfg(feature = "distributed")]
    fn with_distributed_partition_pruning(self) -> Self;
}

impl SessionStateBuilderExt for SessionStateBuilder {
    fn with_dynamic_partition_pruning(mut self) -> Self {
        let config = self.config().get_or_insert_default();
        if config.get_extension::<OpenFiles>().is_none() {
            config.set_extension(Arc::new(OpenFiles::default()));
        }
        let extensions = &mut config.options_mut().extensions;
        if extensions.get::<DppOptions>().is_none() {
            extensions.insert(DppOptions::default());
        }
        factory::install(self.table_factories().get_or_insert_default());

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
        }

        let added = self.physical_optimizer_rules().clone().unwrap_or_default();
        let base = &mut self.physical_optimizers().get_or_insert_default().rules;
        compat::install(base, find_scan);
        let mut rules = base.iter().chain(&added);
        if rules.any(|rule| rule.name() == DynamicPartitionPruning::NAME) {
            return self;
        }
        self.with_physical_optimizer_rule(Arc::new(DynamicPartitionPruning::new()))
    }

    #[cfg(feature = "distributed")]
    fn with_distributed_partition_pruning(self) -> Self {
        crate::resolve::install(self.with_dynamic_partition_pruning())
    }
}

/// Installs dynamic partition pruning in a context that exists already.
pub trait SessionContextExt: sealed::Sealed {
    /// Does what [`SessionStateBuilderExt::with_dynamic_partition_pruning`] does, for this context
    /// and its clones.
    ///
    /// Tables, stores, functions and settings stay. Tables that were registered before stay what
    /// they were, and so do not prune. Prepared statements must be prepared again, because
    /// DataFusion drops them when it rebuilds a session.
    ///
    /// ```
    /// use datafusion_dpp::SessionContextExt;
    /// use datafusion_dpp::datafusion::prelude::SessionContext;
    ///
    /// let ctx = SessionContext::new().with_dynamic_partition_pruning();
    /// ```
    fn with_dynamic_partition_pruning(self) -> Self;
}

impl SessionContextExt for SessionContext {
    fn with_dynamic_partition_pruning(self) -> Self {
        let shared = self.state_ref();
        let mut state = shared.write();
        let rules = state.physical_optimizers();
        let has_rules = rules
            .iter()
            .any(|rule| rule.name() == DynamicPartitionPruning::NAME)
            && compat::is_installed(rules);
        if has_rules
            && state
                .config_options()
                .extensions
                .get::<DppOptions>()
                .is_some()
        {
            factory::install(state.table_factories_mut());
        } else {
            *state = SessionStateBuilder::new_from_existing(state.clone())
                .with_session_id(state.session_id().to_owned())
                .with_dynamic_partition_pruning()
                .build();
        }
        drop(state);
        self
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
