//! Gives each statement one version of something that changes.

use std::sync::{Arc, Weak};

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::alias::AliasGenerator;
use tokio::sync::Mutex;

/// A statement's identity. DataFusion makes a new alias generator for each statement, and every copy of that
/// statement's state shares it. Its address cannot be used again while this handle exists.
#[derive(Debug)]
struct StatementId(Weak<AliasGenerator>);

impl StatementId {
    /// A state in which no statement has begun gets an identity that equals no other.
    fn of(session: &dyn Session) -> Self {
        let statement = session.execution_props();
        match statement.query_execution_start_time {
            Some(_) => Self(Arc::downgrade(&statement.alias_generator)),
            None => Self(Arc::downgrade(&Arc::default())),
        }
    }
}

#[derive(Debug)]
pub(crate) struct PerStatement<T> {
    /// The version of each statement that has not ended, and the newest version, which is last.
    versions: Mutex<Vec<(StatementId, T)>>,
}

impl<T: Clone> PerStatement<T> {
    pub(crate) fn new() -> Self {
        Self {
            versions: Mutex::default(),
        }
    }

    /// What `newest` gave when the statement of `session` first asked. It is told what it gave last.
    pub(crate) async fn get<F: Future<Output = Result<T>>>(
        &self,
        session: &dyn Session,
        newest: impl FnOnce(Option<T>) -> F,
    ) -> Result<T> {
        let (statement, mut versions) = (StatementId::of(session), self.versions.lock().await);
        if let Some((_, known)) = versions.iter().find(|(id, _)| id.0.ptr_eq(&statement.0)) {
            return Ok(known.clone());
        }
        let newest = newest(versions.last().map(|(_, last)| last.clone())).await?;
        versions.retain(|(id, _)| id.0.strong_count() > 0);
        versions.push((statement, newest.clone()));
        Ok(newest)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    use super::*;

    #[tokio::test]
    async fn statements_that_begin_at_one_time_are_told_apart() {
        let (ctx, versions) = (SessionContext::new(), PerStatement::new());
        let (first, mut second) = (ctx.state(), ctx.state());
        let start = first.execution_props().query_execution_start_time;
        second.execution_props_mut().query_execution_start_time = start;
        for (state, expected) in [(first.clone(), 1), (second, 2), (first, 1)] {
            let next = async |last: Option<u8>| Ok(last.unwrap_or(0) + 1);
            assert_eq!(versions.get(&state, next).await.unwrap(), expected);
        }
    }
}
