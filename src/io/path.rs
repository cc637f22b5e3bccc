//! Builds paths in a store.

use datafusion::common::{Result, exec_datafusion_err};
use object_store::path::{Path, PathPart};

/// `parent/name`, with `name` exactly as it is. `Path::join` would turn `a%20b` into `a%2520b`.
pub(crate) fn child_path(parent: Path, name: &str) -> Result<Path> {
    let part = PathPart::parse(name);
    Ok(parent.join(part.map_err(|e| exec_datafusion_err!("Cannot name a path '{name}': {e}"))?))
}
