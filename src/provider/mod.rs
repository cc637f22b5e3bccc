//! Pruning for any other `TableProvider`, which is planned again once its keys are known.

mod exec;
mod key_filters;
mod late_scan;
mod table;

pub(crate) use exec::LateScanExec;
pub use table::PrunableTable;
