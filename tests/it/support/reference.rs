//! The session whose rows are taken to be right.

use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::Optimizer;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::{SessionConfig, SessionContext};

/// Stock DataFusion at its simplest: one partition, and no filter pushed down.
pub(crate) fn session() -> SessionContext {
    let mut rules = PhysicalOptimizer::new().rules;
    rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
    let mut logical = Optimizer::new().rules;
    logical.retain(|rule| rule.name() != "push_down_filter");
    let builder = SessionStateBuilder::new()
        .with_config(SessionConfig::new().with_target_partitions(1))
        .with_default_features()
        .with_optimizer_rules(logical)
        .with_physical_optimizer_rules(rules);
    SessionContext::new_with_state(builder.build())
}

/// `sql` with ordinary CTEs, which give the same rows. Only PostgreSQL's dialect has the other kind.
pub(crate) fn inlined(sql: &str) -> String {
    sql.replace("AS MATERIALIZED", "AS")
}
