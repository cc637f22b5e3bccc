//! A table's files, as a tree of partitions.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::partition_filter::PartitionFilter;

/// Files, a page at a time, as an index finds them.
pub type FilePages = BoxStream<'static, Result<Vec<PartitionedFile>>>;

/// The files that share the values of the first few partition columns: all of `year=2024`, say.
///
/// # What travels with a file
///
/// | part of its [`PartitionedFile`] | contract |
/// | --- | --- |
/// | path and size | Required. The path is from the root of the table's store. A file of another size fails the query. |
/// | `e_tag` | Optional. With it, reads are cached, and a file that has another tag fails the query. |
/// | `partition_values` | One for each partition column, in that column's type. |
/// | `statistics` | Optional. Exact bounds skip the file unopened, so they must cover every row, NaN included. |
/// | the extension [`DeletedRows`](crate::DeletedRows) | Optional, for Parquet. Those rows are left out. |
/// | the extension [`LiveRows`](crate::LiveRows) | Optional, for Parquet. A `count(*)` then opens no file. |
#[async_trait]
pub trait Partition: Send + Sync {
    /// Each file whose values `filter` keeps, once, in any order, and no other file. The scan does not test the
    /// values again, so pass them through [`PartitionFilter::retain`].
    ///
    /// Dropping the stream must stop the work.
    fn files(&self, filter: &Arc<PartitionFilter>) -> FilePages;

    /// The values of the first partition columns. The whole table has none.
    fn values(&self) -> &[ScalarValue] {
        &[]
    }

    /// The parts one level down that `filter` keeps. A top-n uses them to visit only the first few.
    ///
    /// All parts at one depth have equally many values. It is never called once all values are known.
    async fn children(&self, filter: &Arc<PartitionFilter>) -> Result<Vec<Arc<dyn Partition>>> {
        let files = self.files(filter).try_concat().await?;
        Ok(grouped(files, self.values().len() + 1))
    }

    /// Called on the whole table after the scan's last listing. Fails if the listings show only part of a write.
    #[doc(hidden)]
    async fn confirm(&self) -> Result<()> {
        Ok(())
    }
}

/// A file, or something that leads to files, which has all its partition values and has passed the filter.
pub(crate) trait Member: Clone + Send + Sync + 'static {
    fn values(&self) -> &[ScalarValue];

    fn files(members: Vec<Self>) -> FilePages;
}

impl Member for PartitionedFile {
    fn values(&self) -> &[ScalarValue] {
        &self.partition_values
    }

    fn files(members: Vec<Self>) -> FilePages {
        stream::iter([Ok(members)]).boxed()
    }
}

/// The `members`, grouped by the values of their first `columns` partition columns.
pub(crate) fn grouped<T: Member>(members: Vec<T>, columns: usize) -> Vec<Arc<dyn Partition>> {
    let mut groups = HashMap::<_, Vec<T>>::new();
    for member in members {
        let values = member.values()[..columns].to_vec();
        groups.entry(values).or_default().push(member);
    }
    let group = |(values, members)| Arc::new(Group { values, members }) as _;
    groups.into_iter().map(group).collect()
}

struct Group<T> {
    values: Vec<ScalarValue>,
    members: Vec<T>,
}

#[async_trait]
impl<T: Member> Partition for Group<T> {
    fn values(&self) -> &[ScalarValue] {
        &self.values
    }

    async fn children(&self, _filter: &Arc<PartitionFilter>) -> Result<Vec<Arc<dyn Partition>>> {
        Ok(grouped(self.members.clone(), self.values.len() + 1))
    }

    fn files(&self, _filter: &Arc<PartitionFilter>) -> FilePages {
        T::files(self.members.clone())
    }
}
