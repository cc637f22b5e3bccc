//! Pruning for any other `TableProvider`, which is planned again once its keys are known.

#[cfg(feature = "delta")]
mod delta;
mod exec;
mod key_filters;
mod late_scan;
mod table;

#[cfg(feature = "delta")]
pub(crate) use delta::DeltaProvider;
pub(crate) use exec::LateScanExec;
pub use table::PrunableTable;
