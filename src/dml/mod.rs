//! The parts of `INSERT`, `DELETE` and `COPY` that need a logical plan. `write` does the rest.

mod delete;
mod statements;

pub(crate) use statements::PlanStatements;
