//! Partition columns that the user promises to be computed from stored ones.
//!
//! With `dt = CAST(event_time AS DATE)`, whatever narrows `event_time` narrows `dt`. Single values
//! pass through any expression. Ranges pass only through those in [`calendar`]'s short list.

mod calendar;
mod definition;
mod partitions;
mod ranges;

pub(crate) use partitions::DerivedPartitions;
