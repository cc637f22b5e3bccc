//! How much of its machine a session may use.

mod limits;
mod machine;
mod pool;

pub use limits::Resources;
