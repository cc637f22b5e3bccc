//! Delta Lake tables. `delta_kernel` replays the log, and our own scan reads the files that it names.
//!
//! `log` keeps a table's newest `version` up to date, and gives each statement one version. `replay` finds
//! that version's `files`, and `index` offers both to the scan. The kernel's calls block, so
//! they go through `kernel`, which reads the log through `log_store`.

mod estimate;
mod files;
mod history;
mod index;
mod kernel;
mod log;
mod log_store;
mod replay;
mod schema;
mod spellings;
mod statistics;
mod version;

pub(crate) use index::open;
pub(crate) use log::DeltaLogs;
