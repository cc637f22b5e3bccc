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
    /// Of all, in two scans.
    ReadTwice,
    Insert(Rows),
    Overwrite(Rows),
    CompactUpTo(u64),
    DropPartition(u64),
    /// Of the rows whose id leaves this remainder by 3, and whether through a subquery.
    Delete(u64, bool),
    /// The rows whose id leaves this remainder go to this partition.
    Move(u64, u64),
    /// This is added to the ids in this partition.
    Renumber(u64, u64),
    /// Each id goes to its partition, whether it was there or not. All merges have the same ids.
    Merge(Rows),
}

impl Statement {
    pub(super) fn draw(random: &mut StdRng, actor: usize, is_write: bool) -> Self {
        let (kind, partition, first) = (
            random.random_range(0..15),
            random.random_range(PARTITIONS),
            100 * (actor as u64 + 1),
        );
        let ids = if kind < 12 {
            [first, first + 1, first + 2]
        } else {
            [0, 900, 901]
        };
        let rows = ids.map(|id| (random.random_range(PARTITIONS), id)).into();
        match kind {
            0..=3 if !is_write => Self::ReadTwice,
            _ if !is_write => Self::Read(Some(partition).filter(|_| kind < 8)),
            0 | 1 => Self::Insert(rows),
            2 | 3 => Self::Overwrite(rows),
            4..=6 => Self::CompactUpTo(partition),
            7 => Self::DropPartition(partition),
            8 => Self::Delete(partition - 1, random.random()),
            9 | 10 => Self::Move(random.random_range(0..3), partition),
            11 => Self::Renumber(3000 << actor, partition),
            _ => Self::Merge(rows),
        }
    }

    pub(super) fn sql(&self) -> String {
        let values = |rows: &Rows| {
            Vec::from_iter(rows.iter().map(|(p, id)| format!("({id}, {p})"))).join(", ")
        };
        match self {
            Self::Read(None) => "SELECT p, id FROM t".to_owned(),
            Self::Read(Some(p)) => format!("SELECT p, id FROM t WHERE p = {p}"),
            Self::ReadTwice => "SELECT p, id FROM t WHERE p = 1 UNION ALL SELECT p, id FROM t WHERE p > 1".to_owned(),
            Self::Insert(rows) => format!("INSERT INTO t VALUES {}", values(rows)),
            Self::Overwrite(rows) => format!("INSERT OVERWRITE t VALUES {}", values(rows)),
            Self::CompactUpTo(p) => format!("INSERT OVERWRITE t SELECT * FROM t WHERE p <= {p}"),
            Self::DropPartition(p) => format!("DELETE FROM t WHERE p = {p}"),
            Self::Delete(rest, false) => format!("DELETE FROM t WHERE id % 3 = {rest}"),
            Self::Delete(rest, true) => format!("DELETE FROM t WHERE id IN (SELECT * FROM range({rest}, 30000, 3))"),
            Self::Move(rest, p) => format!("UPDATE t SET p = {p} WHERE id % 3 = {rest}"),
            Self::Renumber(step, p) => format!("UPDATE t SET id = id + {step} WHERE p = {p}"),
            Self::Merge(rows) => format!(
                "MERGE INTO t USING (VALUES {}) s(id, p) ON t.id = s.id
                WHEN MATCHED THEN UPDATE SET p = s.p WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.p)",
                values(rows)
            ),
        }
    }

    /// The rows that it adds to a table which had these `before`.
    pub(super) fn added(&self, before: &Rows) -> Rows {
        match self {
            Self::Insert(rows) | Self::Overwrite(rows) => rows.clone(),
            Self::Merge(rows) => rows
                .iter()
                .filter(|(_, id)| !has_id(before, *id))
                .copied()
                .collect(),
            _ => Rows::new(),
        }
    }

    /// What becomes of a row that it has seen.
    fn image(&self, (p, id): (u64, u64)) -> Option<(u64, u64)> {
        match self {
            Self::Overwrite(rows) if rows.iter().any(|(touched, _)| *touched == p) => None,
            Self::DropPartition(dropped) if *dropped == p => None,
            Self::Delete(rest, _) if id % 3 == *rest => None,
            Self::Move(rest, to) if id % 3 == *rest => Some((*to, id)),
            Self::Renumber(step, of) if *of == p => Some((p, id + step)),
            Self::Merge(rows) => rows
                .iter()
                .find(|(_, key)| *key == id)
                .copied()
                .or(Some((p, id))),
            _ => Some((p, id)),
        }
    }

    /// Whether a `row` may have come after it looked, given the table's `states` since it began and the rows of `inserts`.
    pub(super) fn may_miss(&self, row: &(u64, u64), states: &[Rows], inserts: &Rows) -> bool {
        match self {
            // Of two overwrites of a partition, only one may stay.
            Self::Overwrite(_) => inserts.contains(row) && !states[0].contains(row),
            Self::Merge(_) => false,
            Self::Delete(..) | Self::Move(..) => states.iter().any(|state| !has_id(state, row.1)),
            _ => states.iter().any(|state| !state.contains(row)),
        }
    }

    /// Whether its commit may turn `before` into `after`. It may leave the `unseen` rows as they are.
    pub(super) fn allows(&self, before: &Rows, after: &Rows, unseen: &Rows) -> bool {
        let mut rest = after.clone();
        let is_accounted_for = |row: &(u64, u64)| {
            unseen.contains(row) && rest.remove(row)
                || self.image(*row).is_none_or(|image| rest.remove(&image))
        };
        before.iter().all(is_accounted_for) && rest == self.added(before)
    }
}

fn has_id(rows: &Rows, id: u64) -> bool {
    rows.iter().any(|(_, other)| *other == id)
}

pub(super) fn in_partition(rows: &Rows, partition: Option<u64>) -> Rows {
    rows.iter()
        .filter(|(p, _)| partition.is_none_or(|only| only == *p))
        .copied()
        .collect()
}
