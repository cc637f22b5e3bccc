//! Prunes on a cluster's coordinator, before the plan is sent anywhere.

#[cfg(feature = "distributed")]
mod distributed;
mod planner;
mod resolver;
mod stock;

#[cfg(feature = "distributed")]
pub(crate) use distributed::install;
pub use planner::ResolvingQueryPlanner;
