//! A session, as its own catalog can hold it.

use std::sync::Weak;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::SessionState;
use parking_lot::RwLock;

/// A weak handle to a session. The session owns its catalog, so a strong one would be a cycle.
#[derive(Debug)]
pub(super) struct WeakSession(pub(super) Weak<RwLock<SessionState>>);

impl WeakSession {
    /// The state for one piece of work, as `SessionContext::state` gives it.
    pub(super) fn state(&self) -> Result<SessionState> {
        let state = self.0.upgrade().map(|state| state.read().clone());
        let mut state = state.ok_or_else(|| internal_datafusion_err!("The session has ended"))?;
        state.mark_start_execution();
        Ok(state)
    }
}
