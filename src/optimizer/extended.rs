//! `dpp.extended`: inputs of earlier joins that hold a superset of a source's keys.

use datafusion::physical_expr::utils::collect_columns;

use super::column_mapping::{ColumnMapping, is_union};
use super::join::{Join, LEFT, RIGHT, Restate, Side, other};
use super::tree::{NodeId, Tree};
use crate::keys::{Exprs, is_too_large, substitute_columns};

/// Each join input below `source` that has all the values of some of `keys`, with those keys.
pub(super) fn earlier_inputs(
    tree: &Tree,
    source: NodeId,
    keys: &Exprs,
) -> Vec<(NodeId, Side, Exprs)> {
    let mut found = vec![];
    let mut waiting = vec![(source, keys.clone())];
    while let Some((id, keys)) = waiting.pop() {
        let node = &tree[id];
        if let Some(join) = Join::of(&node.plan) {
            for side in [LEFT, RIGHT].into_iter().filter(|side| !join.pads(*side)) {
                // Padding makes up NULL keys, and an unmatched row has keys that `side` lacks.
                let how = Restate {
                    own_columns: true,
                    equal_keys: join.can_prune(other(side)) && !join.pads(other(side)),
                };
                if let Some(keys) = read_from_rows(join.restate(&keys, side, how)) {
                    found.push((id, side, keys.clone()));
                    waiting.push((node.children[side], keys));
                }
            }
        } else if let [child] = node.children[..]
            && !is_union(&node.plan)
        {
            let mapping = ColumnMapping::of(&node.plan, &tree[child].plan);
            let keys = read_from_rows(substitute_columns(&keys, &mapping.open));
            waiting.extend(keys.map(|keys| (child, keys)));
        }
    }
    found
}

/// The keys that read a column, if there are any. Only these tie each of the source's rows to a
/// row of this input; without them, the input could be empty while the source is not.
fn read_from_rows(mut keys: Exprs) -> Option<Exprs> {
    for key in &mut keys {
        key.take_if(|key| is_too_large(key) || collect_columns(key).is_empty());
    }
    keys.iter().any(Option::is_some).then_some(keys)
}
