//! What commit 0e91fba released. These tests may gain lines, but none of theirs may change.

mod api;
mod stored;
