//! What pruning may do to the rows that fail a filter, and how much of that the plan can bear.
//!
//! The join that a filter comes from discards every row that fails it, so those rows cannot change
//! the answer. But the operators in between still compute on them, and can raise an error on a row
//! that only pruning has brought forth. In these examples `x` has the one key 1.

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct SideEffects {
    tolerance: Tolerance,
    /// Whether pruning by the filter could add or alter rows, rather than only drop them.
    ///
    /// ```sql
    /// x JOIN (SELECT week, sum(100 / coalesce(v, 0)) FROM d
    ///         JOIN (SELECT a.k, v FROM d a LEFT JOIN f ON a.k = p) y ON d.k = y.k GROUP BY week) …
    /// ```
    ///
    /// `d` prunes `f`, which makes rows with a NULL `v`, but only for keys that `d` lacks, so the
    /// inner join drops them at once. If `x` narrowed the keys of `d`, such rows would be made for
    /// keys that `d` has, and reach the division. This flag on the lower filter forbids that chain.
    may_invent_rows: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Tolerance {
    #[default]
    Anything,
    /// An operator on the way can fail, so rows may be dropped but not added.
    ///
    /// ```sql
    /// x JOIN (SELECT k, sum(100 / coalesce(v, 0)) FROM d LEFT JOIN f ON p = k GROUP BY k) …
    /// ```
    ///
    /// Pruning `p=2` would leave the key 2 of `d` unmatched, with a NULL `v`, and divide by zero.
    NoNewRows,
    /// That operator sees results of groups, so a group must keep all of its rows or none.
    ///
    /// ```sql
    /// x JOIN (SELECT p, 100 / sum(v) FROM (SELECT p, v FROM f UNION ALL SELECT k, 0 FROM d)
    ///         GROUP BY p) …
    /// ```
    ///
    /// Pruning `p=2` would leave that group with only its row from `d`, and a sum of zero.
    OnlyWholeGroups,
}

impl SideEffects {
    pub(super) fn tolerates_new_rows(self) -> bool {
        self.tolerance == Tolerance::Anything
    }

    pub(super) fn tolerates_partial_groups(self) -> bool {
        self.tolerance < Tolerance::OnlyWholeGroups
    }

    pub(super) fn may_invent_rows(self) -> bool {
        self.may_invent_rows
    }

    /// The filter moves below an operator that can raise an error on some row.
    pub(super) fn pass_fallible_operator(&mut self) {
        self.tolerance = self.tolerance.max(Tolerance::NoNewRows);
    }

    /// The filter moves below an aggregate or a window, whose rows change with their groups.
    pub(super) fn pass_grouping(&mut self) {
        if !self.tolerates_new_rows() {
            self.tolerance = Tolerance::OnlyWholeGroups;
        }
        self.may_invent_rows = true;
    }

    /// The filter moves into an input whose loss of rows adds or alters rows above, if `it_does`.
    pub(super) fn invent_rows_if(&mut self, it_does: bool) {
        self.may_invent_rows |= it_does;
    }
}
