//! Keeps other crates from implementing the extension traits, so that those can gain methods.

pub trait Sealed {}
impl Sealed for datafusion::execution::SessionStateBuilder {}
impl Sealed for datafusion::prelude::SessionContext {}
