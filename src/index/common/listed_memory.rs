//! The memory of the list of files that a table format keeps. It cannot spill.

use datafusion::catalog::Session;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};

use crate::io::Location;

pub(crate) fn memory_for_files(session: &dyn Session, table: &Location) -> MemoryReservation {
    MemoryConsumer::new(format!("The list of files of {table}"))
        .register(&session.runtime_env().memory_pool)
}
