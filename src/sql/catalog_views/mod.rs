//! Plans the views that other engines have left in a catalog.
//!
//! Only SQL that means here what it means there is let through: `syntax` lists it, and `types` checks what depends on
//! its operands.

mod nan;
mod plan;
mod syntax;
mod types;

pub(super) use plan::plan_views;
