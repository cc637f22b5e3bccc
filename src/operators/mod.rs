//! Operators that stand in for DataFusion's groupings, hash joins, windows and sorts, to keep within memory.
//!
//! The first three spill in one way. Rows that do not fit are split by the hash of their keys into temporary files, and the
//! operator then runs on one [part](parts) at a time. Equal keys share a part, so the results need no merging.
//!
//! | operator | while it fits | past that |
//! | --- | --- | --- |
//! | `aggregate` | DataFusion's accumulators, and a table that is quicker for many groups | splits the groups' states |
//! | `join` | DataFusion's join | splits both sides, and runs DataFusion's join on each part |
//! | `window` | finds partitions by hash, and sorts only within each | splits the rows |
//! | `sort` | DataFusion's sort | cuts batches of wide rows, and lets a large `LIMIT` spill |
//! | `window_totals` | groups the rows, and then gives each its group's totals | keeps the rows in a file |
//!
//! They are put in after every other rule, which therefore sees only DataFusion's nodes.

mod aggregate;
mod calls;
mod distinct_count;
mod given;
mod group_table;
mod groups;
mod join;
mod join_parts;
mod memory_table;
mod ordered_lists;
mod parts;
mod rule;
mod running_totals;
mod sort;
mod sort_memory;
mod stand_in;
mod text_column;
mod top_rows;
mod window;
mod window_functions;
mod window_totals;
mod workspace;

pub(crate) use rule::{install, with_stock_operators};
