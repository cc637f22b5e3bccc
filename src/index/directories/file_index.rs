//! Directories as a [`FileIndex`].

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{Result, not_impl_datafusion_err};

use super::files::DirectoryFiles;
use super::index::DirectoryIndex;
use super::lessons::Lessons;
use super::open::Found;
use super::transaction::DirectoryTransaction;
use crate::error::ErrorKind;
use crate::index::common::{FileIndex, Intent, KeyOrigins, Transaction};
use crate::scan::{FileSet, TableMetadata};

#[async_trait]
impl FileIndex for DirectoryIndex {
    fn metadata(&self) -> &Arc<TableMetadata> {
        &self.metadata
    }

    async fn file_set(self: Arc<Self>, session: &dyn Session) -> Result<Arc<dyn FileSet>> {
        Ok(Arc::new(DirectoryFiles::new(self, session).await))
    }

    async fn reopen(&self, session: &dyn Session) -> Result<Option<Arc<dyn FileIndex>>> {
        let location = &self.layout.location;
        if Lessons::of(session, location).len() <= self.lessons {
            return Ok(None);
        }
        let found = Found::sample(session, location.clone(), self.options.clone());
        Ok(Some(Arc::new(found.await?.into_index(session).await?)))
    }

    fn is_plain_files(&self) -> bool {
        true
    }

    fn begin(self: Arc<Self>, intent: Intent, origins: KeyOrigins) -> Result<Arc<dyn Transaction>> {
        let location = &self.layout.location;
        let obstacle = if location.file().is_some() {
            Some("cannot change one file. Name a folder instead".to_owned())
        } else if intent != Intent::Insert && location.glob().is_some() {
            // It would leave the partitions' other files, which the glob hides.
            Some("needs a folder, not a glob".to_owned())
        } else {
            self.metadata.format.obstacle_to_writing()
        };
        if let Some(obstacle) = obstacle {
            let statement = intent.words().to_uppercase();
            let cause = not_impl_datafusion_err!("{statement} {location} {obstacle}");
            return Err(ErrorKind::Unsupported.at(location, cause));
        }
        DirectoryTransaction::of_table(self, intent, origins)
    }
}
