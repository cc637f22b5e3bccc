//! `INSERT`, `DELETE`, `UPDATE` and `MERGE` as logical plans. `write` does the rest.

mod changes;
mod compaction;
mod delete;
mod in_memory;
mod insert;
mod merge;
mod numbered_keys;
mod rule;
mod target;
mod update;
mod values;

pub(crate) use rule::PlanStatements;
