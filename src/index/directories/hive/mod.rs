//! Tables whose columns, format and partitions a Hive catalog declares.

mod projected_dates;
mod projection;
mod registered;
mod table;

pub(crate) use projection::open_projected;
pub(crate) use registered::{Details, RegisteredPartition, Registry, open_registered};
pub(crate) use table::{HiveTable, open_unpartitioned};
