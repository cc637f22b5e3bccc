//! Gives each statement one version of something that changes.

use std::collections::VecDeque;

use chrono::{DateTime, Utc};
use datafusion::catalog::Session;
use datafusion::common::Result;
use tokio::sync::Mutex;

type StatementStart = Option<DateTime<Utc>>;

#[derive(Debug)]
pub(crate) struct PerStatement<T> {
    /// The version of each recent statement, by the time at which the statement began. The newest is last.
    versions: Mutex<VecDeque<(StatementStart, T)>>,
    statements: usize,
}

impl<T: Clone> PerStatement<T> {
    pub(crate) fn remembering(statements: usize) -> Self {
        Self {
            versions: Mutex::default(),
            statements,
        }
    }

    /// What `newest` gave when the statement of `session` first asked. It is told what it gave last.
    pub(crate) async fn get<F: Future<Output = Result<T>>>(
        &self,
        session: &dyn Session,
        newest: impl FnOnce(Option<T>) -> F,
    ) -> Result<T> {
        let began = session.execution_props().query_execution_start_time;
        let mut versions = self.versions.lock().await;
        let known = versions
            .iter()
            .find(|(time, _)| began.is_some() && *time == began);
        if let Some((_, known)) = known {
            return Ok(known.clone());
        }
        let last = versions.back().map(|(_, last)| last.clone());
        let newest = newest(last).await?;
        if versions.len() == self.statements {
            versions.pop_front();
        }
        versions.push_back((began, newest.clone()));
        Ok(newest)
    }
}
