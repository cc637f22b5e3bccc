//! [`Partition`]s over what an index holds in memory: files, or whatever leads it to files.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use futures::{StreamExt, stream};

use super::index::{FilePages, Partition};
use super::partition_filter::PartitionFilter;

/// Something that has all its partition values, and has passed the scan's filter.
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
