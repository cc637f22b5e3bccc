//! How a write to plain directories takes effect at once. `docs/commits.md` gives the format of its hidden files.
//!
//! A writer puts its files where no reader looks (`staging`), shows that it is alive (`lease`), and makes its files
//! count in one step (`commit`). If it dies, the next writer finishes or undoes its work (`recovery`).
//!
//! A reader that meets a `manifest` asks the `records` which files count (`evidence`), and lists again until two
//! listings agree (`stable_listing`).

mod commit;
mod disk;
mod evidence;
mod journal;
mod lease;
mod manifest;
mod records;
mod recovery;
mod stable_listing;
mod staging;
mod write_id;

pub(super) use commit::{Commit, Replacement, replace_file};
pub(super) use journal::Journal;
pub(super) use manifest::read_if_there;
pub(super) use records::{KEPT_TRACES, Records};
pub(super) use stable_listing::{MAX_LISTINGS, agree, changed_directory, list_until_stable};
pub(super) use staging::Staging;
pub(super) use write_id::{JOURNAL, WriteId};
