//! A statement that is planned again once one of its tables has learnt more columns.

use datafusion::common::{DataFusionError, ParamValues, Result};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion_dpp::{Replanner, SessionContextExt};
use parking_lot::Mutex;

pub(crate) struct Planned {
    /// A lake opens its tables through the session, which a result may outlive.
    ctx: SessionContext,
    statement: Statement,
    params: Option<ParamValues>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    replanner: Replanner,
    /// How often a run has taught a table something.
    lessons: usize,
    /// The plan, if there is one that has had all those lessons.
    frame: Option<DataFrame>,
}

impl Planned {
    pub(crate) fn new(
        ctx: SessionContext,
        statement: Statement,
        params: Option<ParamValues>,
    ) -> Self {
        Self {
            ctx,
            statement,
            params,
            state: Mutex::default(),
        }
    }

    /// The current plan, and the number of lessons that it has had. Planning runs a `CREATE TABLE`.
    pub(crate) async fn frame(&self) -> Result<(DataFrame, usize)> {
        loop {
            let (known, lessons) = {
                let state = self.state.lock();
                (state.frame.clone(), state.lessons)
            };
            if let Some(frame) = known {
                return Ok((frame, lessons));
            }
            let (ctx, statement) = (&self.ctx, self.statement.clone());
            let planned = match self.params.clone() {
                Some(params) => ctx.execute_statement_with_params(statement, params).await,
                None => ctx.execute_statement(statement).await,
            };
            match planned {
                Ok(frame) => {
                    let mut state = self.state.lock();
                    state.frame = (state.lessons == lessons).then(|| frame.clone());
                    return Ok((frame, lessons));
                }
                Err(error) if self.learn_from(&error, lessons) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Whether a run that had so many `lessons`, and ended in `error`, is worth starting again.
    pub(crate) fn learn_from(&self, error: &DataFusionError, lessons: usize) -> bool {
        let mut state = self.state.lock();
        if state.replanner.learn_from(&self.ctx, error) {
            state.lessons += 1;
            state.frame = None;
            return true;
        }
        // Another thread may have met the same file first.
        state.lessons > lessons && Replanner::new().learn_from(&self.ctx, error)
    }
}
