//! Finds the cheapest order for a [`JoinGraph`].
//!
//! A table counts at its size after pruning. If `days` has 30 of the 1,800 days that `sales` is partitioned by,
//! `sales` has a sixtieth of its rows from the start, wherever in the order `days` comes.
//!
//! Up to [`EXACT_INPUTS`] inputs, every order without a cross join is tried. With more, the pair that yields
//! the fewest rows is joined first, until that many are left.

use std::collections::BTreeMap;

use datafusion::physical_expr::PhysicalExprRef;

use super::join_graph::{JoinGraph, Order, Set};
use super::size::{HALF, Size, Sizes};

const EXACT_INPUTS: usize = 9;
/// What it costs to put a row into a hash table, and to copy one value, beside looking a row up.
const BUILD_COST: f64 = 2.0;
const COLUMN_COST: f64 = 0.25;
/// A hash table of this many rows is far larger than the processor's caches, which adds this cost to each use.
const UNCACHED_ROWS: f64 = 2e6;
const CACHE_MISS_COST: f64 = 3.0;
/// A column of variable width costs as much as this many others.
const WIDE_COLUMN: f64 = 3.0;

pub(super) struct Search {
    rows: Vec<f64>,
    /// The share of rows that each condition lets pass, once all of these inputs are joined.
    conditions: Vec<(Set, f64)>,
    /// For each input, those that it has a key in common with.
    neighbours: Vec<Set>,
    /// Each column's input, its cost, and the inputs after which it is dropped.
    columns: Vec<(Set, f64, Option<Set>)>,
}

impl Search {
    pub(super) fn try_new(graph: &JoinGraph, sizes: &Sizes) -> Option<Self> {
        let inputs = graph
            .inputs
            .iter()
            .map(|input| sizes.of(&input.plan))
            .collect::<Option<Vec<_>>>()?;
        let mut rows = Vec::from_iter(inputs.iter().map(|input| input.rows));
        let mut all = Size {
            rows: f64::MAX,
            columns: inputs.into_iter().flat_map(|input| input.columns).collect(),
        };
        let input_of = |key: &PhysicalExprRef| graph.set_of([key]).trailing_zeros() as usize;

        for [a, b] in &graph.keys {
            if let Some(((a, first), (b, second))) = all.values(a).zip(all.values(b)) {
                (all.columns[a], all.columns[b]) =
                    (first.joined_to(&second), second.joined_to(&first));
            }
        }
        prune(&mut rows, &mut all, graph);

        let (mut neighbours, mut pairs) = (vec![0; rows.len()], BTreeMap::<_, [Vec<_>; 2]>::new());
        for pair in &graph.keys {
            let mut pair = pair.each_ref();
            pair.sort_by_key(|key| input_of(key));
            let [a, b] = pair.map(input_of);
            neighbours[a] |= 1 << b;
            neighbours[b] |= 1 << a;
            let keys = pairs.entry([a, b]).or_default();
            keys.iter_mut()
                .zip(pair)
                .for_each(|(keys, key)| keys.push(key));
        }
        let equalities = pairs.into_iter().map(|([a, b], [left, right])| {
            let [left, right] = [left, right].map(|keys| all.groups(keys));
            // A semi join counts each key of its filter once.
            let repeats = |at: usize, keys: f64| {
                if graph.inputs[at].is_filter {
                    (rows[at] / keys).max(1.0)
                } else {
                    1.0
                }
            };
            (
                1 << a | 1 << b,
                1.0 / (left.max(right) * repeats(a, left) * repeats(b, right)),
            )
        });
        let filters = graph
            .filters
            .iter()
            .map(|filter| (graph.set_of([filter]), HALF));

        let (mut columns, last_uses) = (vec![], graph.last_uses());
        for (number, input) in graph.inputs.iter().enumerate() {
            for (field, at) in input
                .plan
                .schema()
                .fields()
                .iter()
                .zip(input.columns.clone())
            {
                let width = field
                    .data_type()
                    .primitive_width()
                    .map_or(WIDE_COLUMN, |_| 1.0);
                columns.push((1 << number, COLUMN_COST * width, last_uses[at]));
            }
        }
        Some(Self {
            conditions: equalities.chain(filters).collect(),
            rows,
            neighbours,
            columns,
        })
    }

    /// The rows of the join of these inputs, which are the same in any order.
    pub(super) fn rows(&self, set: Set) -> f64 {
        let inputs = members(set).map(|at| self.rows[at].ln());
        let met = self
            .conditions
            .iter()
            .filter(|(needs, _)| needs & !set == 0 && set.count_ones() > 1);
        inputs
            .chain(met.map(|(_, share)| share.ln()))
            .sum::<f64>()
            .exp()
            .clamp(1.0, f64::MAX.sqrt())
    }

    fn part(&self, order: Order) -> Part {
        let set = order.set();
        let is_kept = |(input, _, uses): &&(Set, f64, Option<Set>)| {
            input & set != 0 && uses.is_none_or(|uses| uses & !set != 0)
        };
        let rows = self.rows(set);
        Part {
            order,
            set,
            rows,
            copying: rows
                * self
                    .columns
                    .iter()
                    .filter(is_kept)
                    .map(|(_, cost, _)| cost)
                    .sum::<f64>(),
            neighbours: members(set).fold(0, |all, at| all | self.neighbours[at]),
            cost: 0.0,
        }
    }

    fn join(&self, a: &Part, b: &Part) -> Part {
        let (build, probe) = if a.cost_as_build_of(b) <= b.cost_as_build_of(a) {
            (a, b)
        } else {
            (b, a)
        };
        let mut joined = self.part(Order::Join(Box::new([
            build.order.clone(),
            probe.order.clone(),
        ])));
        joined.cost = build.cost_as_build_of(probe) + joined.rows + joined.copying;
        joined
    }

    /// The same joins as in `order`, each with the better build side.
    pub(super) fn with_best_sides(&self, order: &Order) -> Part {
        match order {
            Order::Input(_) => self.part(order.clone()),
            Order::Join(sides) => self.join(
                &self.with_best_sides(&sides[0]),
                &self.with_best_sides(&sides[1]),
            ),
        }
    }

    pub(super) fn cheapest(&self) -> Option<Part> {
        let mut parts = Vec::from_iter((0..self.rows.len()).map(|at| self.part(Order::Input(at))));
        while parts.len() > EXACT_INPUTS {
            let pairs = (0..parts.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
            let joinable = pairs.filter(|(a, b)| parts[*a].neighbours & parts[*b].set != 0);
            let sized = joinable.map(|(a, b)| (self.rows(parts[a].set | parts[b].set), a, b));
            let (_, a, b) = sized.min_by(|x, y| x.0.total_cmp(&y.0))?;
            parts[a] = self.join(&parts[a], &parts[b]);
            parts.remove(b);
        }

        // Each bit of an index stands for one of `parts`, so both halves of a split come before the whole.
        let mut best: Vec<Option<Part>> = vec![None; 1 << parts.len()];
        for whole in 1..best.len() {
            let halves = std::iter::successors(Some(whole), |half| {
                Some((half - 1) & whole).filter(|half| *half > 0)
            });
            let splits = halves
                .skip(1)
                .filter_map(|half| best[half].as_ref().zip(best[whole ^ half].as_ref()));
            let joinable = splits.filter(|(build, probe)| build.neighbours & probe.set != 0);
            let cheapest = joinable.min_by(|x, y| {
                x.0.cost_as_build_of(x.1)
                    .total_cmp(&y.0.cost_as_build_of(y.1))
            });
            best[whole] = match whole.is_power_of_two() {
                true => Some(parts[whole.trailing_zeros() as usize].clone()),
                false => cheapest.map(|(build, probe)| self.join(build, probe)),
            };
        }
        best.pop()?
    }
}

/// Cuts the `rows` of each input to those that a smaller one will leave it by pruning. `all` has every column.
fn prune(rows: &mut [f64], all: &mut Size, graph: &JoinGraph) {
    let side = |all: &Size, key: &PhysicalExprRef| {
        Some((
            graph.set_of([key]).trailing_zeros() as usize,
            all.values(key)?,
        ))
    };
    let pairs = Vec::from_iter(graph.keys.iter().flat_map(|[a, b]| [[a, b], [b, a]]));

    // Scale an input's rows by the share of its keys that the smaller input has.
    let mut reduced = rows.to_vec();
    for [key, other] in &pairs {
        if let Some(((input, (_, own)), (by, (_, others)))) = side(all, key).zip(side(all, other))
            && rows[by] < rows[input]
        {
            reduced[input] = reduced[input].min(rows[input] * others.distinct / own.distinct);
        }
    }
    for [key, other] in pairs {
        if let Some(((table, (at, own)), (source, (other_at, others)))) =
            side(all, key).zip(side(all, other))
            && own.prunes
            && rows[source] < rows[table]
        {
            all.columns[other_at].distinct = others.distinct.min(reduced[source].max(own.distinct));
            rows[table] *= (others.distinct / own.distinct).min(1.0);
            all.columns[at].distinct = own.distinct.min(others.distinct);
        }
    }
}

/// Some inputs, joined in some order.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) order: Order,
    /// The cost of all its joins.
    pub(super) cost: f64,
    set: Set,
    neighbours: Set,
    rows: f64,
    /// The cost of copying its rows once.
    copying: f64,
}

impl Part {
    /// The cost of both parts, and of their join but for its output.
    fn cost_as_build_of(&self, probe: &Self) -> f64 {
        let slowness = 1.0 + CACHE_MISS_COST * (self.rows / UNCACHED_ROWS).min(1.0);
        self.cost + probe.cost + slowness * (BUILD_COST * self.rows + probe.rows) + self.copying
    }
}

fn members(set: Set) -> impl Iterator<Item = usize> {
    let rests = std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)));
    rests
        .take_while(|rest| *rest != 0)
        .map(|rest| rest.trailing_zeros() as usize)
}
