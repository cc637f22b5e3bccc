//! Lists a wide level of an S3 bucket in ranges of names, concurrently.
//!
//! S3 returns 1,000 names a page, each page after the last. But a listing can also start after any
//! name. So a range whose page comes back full is cut in two, until enough are in flight:
//!
//! ```text
//! (      , end]    pages 1 and 2 reach `id=02f…`
//! (02f…, 817…]  (817…, end]
//! (044…, 42d…]  (42d…, 817…]  (82b…, c15…]  (c15…, end]
//! ```

mod names;
mod ranges;

pub(super) use ranges::list_in_ranges;
