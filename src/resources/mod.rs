//! How much of its machine a session may use.

mod limits;
mod machine;
mod pool;
mod temp_files;

pub use limits::Resources;
