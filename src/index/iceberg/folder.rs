//! An Iceberg table that is named by its folder.
//!
//! A table without a catalog commits by creating `v1.metadata.json`, `v2.metadata.json` and so on, so the
//! highest is current. A catalog's files are named like `00002-<uuid>.metadata.json`, and the highest may be
//! from a commit that failed. Only the catalog knows.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_datafusion_err};
use object_store::ObjectMeta;
use uuid::Uuid;

use super::index::{WHY_READ_ONLY, is_metadata_file, open_file};
use crate::error::ErrorKind;
use crate::index::common::{Definitions, FileIndex, Followed};
use crate::io::{Lister, Location};

pub(crate) async fn open_folder(
    session: &dyn Session,
    location: Location,
) -> Result<Arc<dyn FileIndex>> {
    Followed::new(Folder(location)).index(session).await
}

#[derive(Debug)]
struct Folder(Location);

#[async_trait]
impl Definitions for Folder {
    type Definition = ObjectMeta;

    const WHY_READ_ONLY: &'static str = WHY_READ_ONLY;

    async fn current(&self, session: &dyn Session) -> Result<ObjectMeta> {
        let Self(location) = self;
        let lister = Lister::new(location.store(session.runtime_env())?, location);
        let listing = lister
            .children(&location.root().clone().join("metadata"))
            .await?;
        let name = |file: &ObjectMeta| file.location.filename().unwrap_or_default().to_owned();
        let version = |file: &ObjectMeta| {
            name(file)
                .strip_prefix('v')?
                .split('.')
                .next()?
                .parse::<u64>()
                .ok()
        };
        let mut files = listing.objects.clone();
        files.retain(|file| is_metadata_file(&name(file)) && !name(file).starts_with('.'));
        // A writer without a catalog drafts each version as `<uuid>.metadata.json`, and a failed commit leaves that.
        if files.iter().any(|file| version(file).is_some()) {
            files.retain(|file| {
                name(file)
                    .split('.')
                    .next()
                    .is_none_or(|stem| Uuid::parse_str(stem).is_err())
            });
        }
        files.sort_by_cached_key(|file| (version(file), name(file)));
        match &files[..] {
            [] => Err(location.nothing_found()),
            [only] => Ok(only.clone()),
            [.., before, last]
                if version(&files[0]).is_some() && version(before) < version(last) =>
            {
                Ok(last.clone())
            }
            [.., last] => {
                let cause = plan_datafusion_err!(
                    "{location} holds an Apache Iceberg table whose current version only its catalog knows. Open \
                     it through the catalog, or name a metadata file, such as {}",
                    location.describe(&last.location)
                );
                Err(ErrorKind::Unsupported.at(location, cause))
            }
        }
    }

    async fn open(&self, file: &ObjectMeta, session: &dyn Session) -> Result<Arc<dyn FileIndex>> {
        open_file(session, &self.0, &file.location).await
    }
}
