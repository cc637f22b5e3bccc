//! A value that is fetched on first use, and again once it has expired.

use std::time::Duration;

use datafusion::common::instant::Instant;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;

/// A failure is kept so long, so that the many requests of one scan do not each repeat it.
const FAILURE_LIFETIME: Duration = Duration::from_secs(2);
/// Credentials are replaced so long before they expire.
const MARGIN: Duration = Duration::from_secs(300);

/// The value or the reason why there is none, and when to try again.
type Fetch<T, E> = Shared<BoxFuture<'static, (Result<T, E>, Option<Instant>)>>;

/// Whoever waits for the value also drives its fetch. With a lock, a paused scan could hold up the others.
pub(crate) struct Renewed<T, E>(Mutex<Option<Fetch<T, E>>>);

impl<T, E> Default for Renewed<T, E> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone + Send + Sync + 'static, E: Clone + Send + Sync + 'static> Renewed<T, E> {
    /// Has the next caller fetch the value again, unless another has done so since it was found to be stale.
    pub(crate) fn forget_if(&self, is_stale: impl FnOnce(&T) -> bool) {
        self.0.lock().take_if(|known| {
            known
                .peek()
                .is_some_and(|(value, _)| value.as_ref().is_ok_and(is_stale))
        });
    }

    /// `fetch` gives the value with its lifetime, unless that has no end.
    pub(crate) async fn get<F>(&self, fetch: impl FnOnce() -> F) -> Result<T, E>
    where
        F: Future<Output = Result<(T, Option<Duration>), E>> + Send + 'static,
    {
        let is_current = |known: &Fetch<T, E>| {
            let expiry = known.peek().and_then(|(_, expiry)| *expiry);
            expiry.is_none_or(|expiry| Instant::now() < expiry)
        };
        let with_expiry = |outcome: Result<(T, Option<Duration>), E>| {
            let kept = match &outcome {
                Ok((_, lifetime)) => lifetime.map(|all| all - MARGIN.min(all / 2)),
                Err(_) => Some(FAILURE_LIFETIME),
            };
            (
                outcome.map(|(value, _)| value),
                kept.and_then(|kept| Instant::now().checked_add(kept)),
            )
        };
        let current = {
            let mut slot = self.0.lock();
            let known = slot.take().filter(is_current);
            slot.insert(known.unwrap_or_else(|| fetch().map(with_expiry).boxed().shared()))
                .clone()
        };
        current.await.0
    }
}
