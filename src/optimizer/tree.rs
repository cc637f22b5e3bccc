//! A plan's nodes, numbered so that edges can refer to them.

use std::ops::{Index, Range};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};

use crate::plan::Plan;
use crate::prunable::{FindScan, PrunableScan};

/// A node's place in pre-order. One `Arc` can occur twice in a plan, so pointers will not do.
pub(crate) type NodeId = usize;

pub(crate) struct Tree {
    nodes: Vec<Node>,
    pub(crate) find_scan: FindScan,
}

pub(crate) struct Node {
    pub(crate) plan: Plan,
    pub(crate) children: Vec<NodeId>,
    /// This node and all below it.
    pub(crate) subtree: Range<NodeId>,
    /// Whether a recursive query resets and runs this node again and again.
    pub(crate) repeats: bool,
    /// Whether a limit above can end the query before this node has ended.
    pub(crate) may_be_cut_short: bool,
}

impl Node {
    fn adopt(&mut self, id: NodeId, child: &mut Self) {
        let (plan, position) = (&self.plan, self.children.len());
        child.repeats = self.repeats || (position == 1 && plan.is::<RecursiveQueryExec>());
        let reads_all = plan.is::<SortExec>() && child.plan.output_ordering().is_none();
        child.may_be_cut_short = !reads_all && (self.may_be_cut_short || plan.fetch().is_some());
        self.children.push(id);
    }
}

impl Tree {
    pub(crate) fn new(root: Plan, find_scan: FindScan) -> Self {
        let mut nodes: Vec<Node> = vec![];
        let mut waiting = vec![(root, None::<NodeId>)];
        while let Some((plan, parent)) = waiting.pop() {
            let id = nodes.len();
            let children = plan.children().into_iter().rev();
            waiting.extend(children.map(|child| (Arc::clone(child), Some(id))));
            let mut node = Node {
                plan,
                children: vec![],
                subtree: id..id + 1,
                repeats: false,
                may_be_cut_short: false,
            };
            if let Some(parent) = parent {
                nodes[parent].adopt(id, &mut node);
            }
            nodes.push(node);
        }
        for id in (0..nodes.len()).rev() {
            if let Some(&last) = nodes[id].children.last() {
                nodes[id].subtree.end = nodes[last].subtree.end;
            }
        }
        Self { nodes, find_scan }
    }

    pub(super) fn scan(&self, id: NodeId) -> Option<&dyn PrunableScan> {
        (self.find_scan)(&self[id].plan)
    }

    pub(crate) fn ids(&self) -> Range<NodeId> {
        0..self.nodes.len()
    }

    /// The plan with `change` applied to each node, children first.
    pub(crate) fn rebuild(&self, mut change: impl FnMut(NodeId, Plan) -> Plan) -> Result<Plan> {
        let mut rebuilt: Vec<_> = self
            .nodes
            .iter()
            .map(|node| Arc::clone(&node.plan))
            .collect();
        for (id, node) in self.nodes.iter().enumerate().rev() {
            let children = node
                .children
                .iter()
                .map(|child| Arc::clone(&rebuilt[*child]));
            let plan = replace_children_if_necessary(Arc::clone(&node.plan), children.collect())?;
            rebuilt[id] = change(id, plan);
        }
        Ok(rebuilt.swap_remove(0))
    }
}

impl Index<NodeId> for Tree {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}
