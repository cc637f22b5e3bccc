//! Turns rows into new files, for any transaction: those of `INSERT`, `DELETE` and `COPY`.
//!
//! 1. `table` or `copy` begins the transaction, and plans the `sink` that runs it.
//! 2. If the input names rows to remove, `removals` adds the other rows of their files to the new ones.
//! 3. `router` sorts the rows into partitions, and `writers` hands each file to the format's own sink.
//! 4. The transaction commits.

mod copy;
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

pub(crate) use rule::PlanWrites;
pub(crate) use table::TableWrite;
