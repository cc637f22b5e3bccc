//! `INSERT` and `DELETE` as logical plans. `write` does the rest.

mod delete;
mod insert;
mod rule;

pub(crate) use rule::PlanStatements;
