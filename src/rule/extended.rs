//! `dpp.extended`: inputs of earlier joins that hold a superset of a source's keys.

use super::join::{Join, LEFT, RIGHT, Restate, Side, other};
use super::passage::{Passage, is_union};
use super::trace::{Exprs, substitute_columns};
use super::tree::{NodeId, Tree};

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
        if keys.iter().all(Option::is_none) {
            continue;
        }
        if let Some(join) = Join::of(&node.plan) {
            for side in [LEFT, RIGHT] {
                // Padding makes up NULL keys, and an unmatched row has keys that `side` lacks.
                let how = Restate {
                    own_columns: true,
                    equal_keys: join.can_prune(other(side)),
                };
                if !join.pads(side) {
                    let keys = join.restate(&keys, side, how);
                    found.push((id, side, keys.clone()));
                    waiting.push((node.children[side], keys));
                }
            }
        } else if let [child] = node.children[..]
            && !is_union(&node.plan)
        {
            let passage = Passage::of(&node.plan, &tree[child].plan);
            waiting.push((child, substitute_columns(&keys, &passage.open)));
        }
    }
    found
}
