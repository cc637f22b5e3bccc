//! Turns rows into new files, for any transaction: those of `INSERT`, `DELETE`, `UPDATE`, `MERGE` and `COPY`.
//!
//! 1. `table` or `copy` begins the transaction, and plans the `sink` that runs it.
//! 2. `router` sorts the new rows into partitions, and `writers` hands each file to the format's own sink.
//! 3. If the input names rows to remove, `removals` copies each of their files without them.
//! 4. The transaction commits.

mod copy;
mod exact;
mod guarded;
mod one_stream;
mod overflow;
mod removals;
mod router;
mod rule;
mod shape;
mod sink;
mod table;
mod times;
mod writers;

pub(crate) use exact::STORED_EXACTLY;
pub(crate) use rule::PlanWrites;
pub(crate) use table::TableWrite;
