//! The native half of the Python package. `datafusion_dpp/_native.pyi` has its interface.

mod plain;
mod query;
mod runtime;
mod session;
mod statement;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pyo3::create_exception!(
    datafusion_dpp,
    Error,
    pyo3::exceptions::PyException,
    "A failure to connect, or to plan or run a statement."
);

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("Error", module.py().get_type::<Error>())?;
    module.add_class::<session::Session>()?;
    module.add_class::<query::Query>()?;
    module.add_class::<query::Run>()
}
