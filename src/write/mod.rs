//! Changes the files of a table of directories, for `INSERT`, `DELETE` and `COPY`.
//!
//! 1. `router` sorts the rows into partitions, and `writers` hands each file to the format's sink.
//! 2. `staging` puts those files where no reader looks.
//! 3. `commit` makes them count at once, in place of the files that they replace.
//! 4. If the process dies, `recovery` in the next write finishes or undoes the work.
//!
//! What differs between the statements is their `target`: `insert` or `copy`. A `DELETE` is an insert
//! of the rows that it spares, in place of the files that have a match.

mod commit;
mod copy;
mod directories;
mod disk;
mod guarded;
mod insert;
mod journal;
mod lease;
mod one_stream;
mod overflow;
mod recovery;
mod replaceable;
mod router;
mod rule;
mod running;
mod sink;
mod staging;
mod target;
mod times;
mod writers;

pub(crate) use commit::Replacement;
pub(crate) use directories::KeyOrigins;
pub(crate) use insert::{Change, Insert};
pub(crate) use replaceable::of_its_format;
pub(crate) use rule::PlanWrites;
pub use running::{stop_writes, wait_for_cancelled_writes};
