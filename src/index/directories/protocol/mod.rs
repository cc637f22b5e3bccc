//! How a write to plain directories takes effect at once. `docs/writing.md` gives the format of its hidden files.
//!
//! A writer puts its files where no reader looks (`staging`), shows that it is alive (`lease`), and makes its files
//! count in one step (`commit`). If it dies, the next writer finishes or undoes its work (`recovery`).
//!
//! A reader that meets a `manifest` reads the write's outcome to tell which files count, and lists again until two
//! listings agree (`stable_listing`).

mod commit;
mod disk;
mod journal;
mod lease;
mod manifest;
mod recovery;
mod stable_listing;
mod staging;

pub(super) use commit::{Commit, Replacement, replace_file};
pub(super) use journal::Journal;
pub(super) use manifest::WriteId;
pub(super) use stable_listing::{MAX_LISTINGS, agree, changed_directory, list_until_stable};
pub(super) use staging::Staging;
