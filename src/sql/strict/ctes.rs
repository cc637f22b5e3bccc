//! A CTE is one table, however often it is read.
//!
//! DataFusion plans a copy for each reader, which lets filters and join keys in. But two copies of `random()` or of a
//! `LIMIT` give different rows, and 30 CTEs that each read the last one twice are a billion copies. Such a CTE is
//! marked `MATERIALIZED` here, and then runs once.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow::{self, Continue};

use datafusion::execution::SessionState;
use datafusion::logical_expr::Volatility;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    CteAsMaterialized, Distinct, Expr, ObjectName, Query, Select, Visitor, VisitorMut,
};

use crate::sql::syntax::{visit, visit_mut};

/// A CTE with this many copies for each mention of its name runs once.
const MAX_COPIES_PER_MENTION: usize = 16;

/// Functions that may settle a tie differently in each copy.
const BREAK_TIES: [&str; 2] = ["row_number", "ntile"];

/// A CTE is known by the address of its query. The statement itself is `None`.
type Id = Option<*const Query>;

pub(super) fn run_once(statement: &mut Statement, state: &SessionState) {
    let mut graph = Graph {
        state,
        declared: HashMap::new(),
        open: vec![],
        finished: vec![],
    };
    graph.open.push(Cte::default());
    let _ = visit(statement, &mut graph);

    // Every reader of a CTE is finished after it, so a CTE's copies are known once all later ones are counted.
    let mut reads = HashMap::<Id, (usize, usize)>::new();
    let mut chosen = HashSet::new();
    for cte in graph.open.iter().chain(graph.finished.iter().rev()) {
        let (mentions, mut copies) = reads.get(&cte.id).copied().unwrap_or((1, 1));
        if copies > 1 && (cte.may_vary || cte.is_materialized)
            || copies > MAX_COPIES_PER_MENTION * mentions
        {
            chosen.insert(cte.id);
            copies = 1;
        }
        for source in &cte.sources {
            let (mentions, total) = reads.entry(*source).or_default();
            (*mentions, *total) = (*mentions + 1, *total + copies);
        }
    }
    let _ = visit_mut(statement, &mut Marker(chosen));
}

#[derive(Default)]
struct Cte {
    id: Id,
    name: String,
    is_materialized: bool,
    /// Whether two runs can give different rows.
    may_vary: bool,
    /// The CTEs that it reads, once for each mention.
    sources: Vec<Id>,
}

struct Graph<'a> {
    state: &'a SessionState,
    declared: HashMap<Id, Cte>,
    /// The CTEs that the visit is inside.
    open: Vec<Cte>,
    finished: Vec<Cte>,
}

impl Graph<'_> {
    fn note(&mut self, may_vary: bool) -> ControlFlow<()> {
        self.open
            .iter_mut()
            .for_each(|cte| cte.may_vary |= may_vary);
        Continue(())
    }
}

impl Visitor for Graph<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.open
            .extend(self.declared.remove(&Some(&raw const *query)));
        for cte in query.with.iter().flat_map(|with| &with.cte_tables) {
            let id = Some(&raw const *cte.query);
            let is_materialized = cte.materialized == Some(CteAsMaterialized::Materialized);
            let name = cte.alias.name.value.to_lowercase();
            self.declared.insert(
                id,
                Cte {
                    id,
                    name,
                    is_materialized,
                    ..Cte::default()
                },
            );
        }
        self.note(query.limit_clause.is_some())
    }

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.finished
            .extend(self.open.pop_if(|cte| cte.id == Some(&raw const *query)));
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<()> {
        self.note(matches!(select.distinct, Some(Distinct::On(_))))
    }

    /// A name that is out of scope, or differs in case, counts too. That can only make a CTE run once needlessly.
    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
        if let ([name], Some(reader)) = (&name.0[..], self.open.last_mut()) {
            let name = name.as_ident().map(|name| name.value.to_lowercase());
            let mut named = self
                .finished
                .iter()
                .rev()
                .filter(|cte| Some(&cte.name) == name.as_ref());
            reader.sources.extend(named.next().map(|cte| cte.id));
        }
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        let Expr::Function(call) = expr else {
            return Continue(());
        };
        let name = call.name.to_string().trim_matches('"').to_lowercase();
        let function = self.state.scalar_functions().get(&name);
        let is_volatile =
            function.is_some_and(|f| f.signature().volatility == Volatility::Volatile);
        self.note(is_volatile || BREAK_TIES.contains(&&*name))
    }
}

struct Marker(HashSet<Id>);

impl VisitorMut for Marker {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            if self.0.contains(&Some(&raw const *cte.query)) {
                cte.materialized = Some(CteAsMaterialized::Materialized);
            }
        }
        Continue(())
    }
}
