//! `INSERT INTO`, `INSERT OVERWRITE` and `COPY … PARTITIONED BY`.
//!
//! Plain files have no commit, so a write keeps to an order:
//!
//! 1. `router` sorts the rows into partitions, and `writers` hands each file to the format's sink.
//! 2. `staging` puts those files where no reader looks.
//! 3. `commit` reveals them all, and only then removes the files that they replace.
//!
//! What differs between the statements is their `target`: `insert` or `copy`.

mod commit;
mod copy;
mod directories;
mod insert;
mod overflow;
mod router;
mod rule;
mod sink;
mod staging;
mod target;
mod writers;

pub(super) use insert::plan_insert;
pub(crate) use rule::PlanWrites;
