//! The statements of a schedule, and what each may do to the table's rows.

use std::collections::BTreeSet;

use rand::Rng;
use rand::rngs::StdRng;

/// Each row's partition and its id, which no other row has.
pub(super) type Rows = BTreeSet<(u64, u64)>;

pub(super) const PARTITIONS: std::ops::RangeInclusive<u64> = 1..=3;

#[derive(Debug, Clone)]
pub(super) enum Statement {
    /// Of one partition, or of all.
    Read(Option<u64>),
    Insert(Rows),
    Overwrite(Rows),
    CompactUpTo(u64),
    DropPartition(u64),
    /// Of the rows whose id leaves this remainder by 3, and whether through a subquery.
    Delete(u64, bool),
}

impl Statement {
    pub(super) fn draw(random: &mut StdRng, actor: usize, is_write: bool) -> Self {
        let ids = 100 * (actor as u64 + 1)..100 * (actor as u64 + 1) + 3;
        let rows = ids
            .map(|id| (random.random_range(PARTITIONS), id))
            .collect();
        let partition = random.random_range(PARTITIONS);
        match random.random_range(0..9) {
            n if !is_write => Self::Read(Some(partition).filter(|_| n < 4)),
            0 | 1 => Self::Insert(rows),
            2 | 3 => Self::Overwrite(rows),
            4..=6 => Self::CompactUpTo(partition),
            7 => Self::DropPartition(partition),
            _ => Self::Delete(partition - 1, random.random()),
        }
    }

    pub(super) fn sql(&self) -> String {
        let values = |rows: &Rows| {
            Vec::from_iter(rows.iter().map(|(p, id)| format!("({id}, {p})"))).join(", ")
        };
        match self {
            Self::Read(None) => "SELECT p, id FROM t".to_owned(),
            Self::Read(Some(p)) => format!("SELECT p, id FROM t WHERE p = {p}"),
            Self::Insert(rows) => format!("INSERT INTO t VALUES {}", values(rows)),
            Self::Overwrite(rows) => format!("INSERT OVERWRITE t VALUES {}", values(rows)),
            Self::CompactUpTo(p) => format!("INSERT OVERWRITE t SELECT * FROM t WHERE p <= {p}"),
            Self::DropPartition(p) => format!("DELETE FROM t WHERE p = {p}"),
            Self::Delete(rest, false) => format!("DELETE FROM t WHERE id % 3 = {rest}"),
            Self::Delete(rest, true) => {
                format!("DELETE FROM t WHERE id IN (SELECT * FROM range({rest}, 999, 3))")
            }
        }
    }

    pub(super) fn added(&self) -> Rows {
        match self {
            Self::Insert(rows) | Self::Overwrite(rows) => rows.clone(),
            _ => Rows::new(),
        }
    }

    fn removes(&self, (p, id): &(u64, u64)) -> bool {
        match self {
            Self::Overwrite(rows) => rows.iter().any(|(touched, _)| touched == p),
            Self::DropPartition(dropped) => dropped == p,
            Self::Delete(rest, _) => id % 3 == *rest,
            Self::Read(_) | Self::Insert(_) | Self::CompactUpTo(_) => false,
        }
    }

    /// Whether its commit may turn `before` into `after`. It need not remove the `unseen` rows.
    pub(super) fn allows(&self, before: &Rows, after: &Rows, unseen: &Rows) -> bool {
        let must_go = |row: &&(u64, u64)| self.removes(row) && !unseen.contains(row);
        Rows::from_iter(after.difference(before).copied()) == self.added()
            && before.difference(after).all(|row| self.removes(row))
            && before
                .iter()
                .filter(must_go)
                .all(|row| !after.contains(row))
    }
}

pub(super) fn in_partition(rows: &Rows, partition: u64) -> Rows {
    rows.iter()
        .filter(|(p, _)| *p == partition)
        .copied()
        .collect()
}
