//! `SELECT t.* FROM db.t`, in which DataFusion finds `t` only under its whole name.

use std::ops::ControlFlow;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    ObjectName, Select, SelectItem, SelectItemQualifiedWildcardKind, TableFactor, VisitorMut,
};

use crate::names::same_name;
use crate::sql::syntax::visit_mut;

pub(crate) fn qualify_stars(statement: &mut Statement) {
    let _ = visit_mut(statement, &mut Qualifier);
}

struct Qualifier;

impl VisitorMut for Qualifier {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        for item in &mut select.projection {
            let SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(short),
                _,
            ) = item
            else {
                continue;
            };
            let joined = select.from.iter().flat_map(|first| {
                first
                    .joins
                    .iter()
                    .map(|join| &join.relation)
                    .chain([&first.relation])
            });
            let names = joined.filter_map(|table| match table {
                TableFactor::Table {
                    alias: Some(alias), ..
                }
                | TableFactor::Derived {
                    alias: Some(alias), ..
                } => Some(alias.name.clone().into()),
                TableFactor::Table { name, .. } => Some(name.clone()),
                _ => None,
            });
            let is_meant = |name: &ObjectName| {
                name.0
                    .last()
                    .is_some_and(|last| same_name(&last.to_string(), &short.to_string()))
            };
            if let Ok([whole]) = <[_; 1]>::try_from(Vec::from_iter(names.filter(is_meant)))
                && whole.0.len() > 1
            {
                *short = whole;
            }
        }
        ControlFlow::Continue(())
    }
}
