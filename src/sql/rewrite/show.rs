//! `SHOW DATABASES` and `SHOW TABLES IN db`, which DataFusion lacks, and the names that a statement needs listed.

use std::ops::ControlFlow;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::sqlparser::ast::{self, Expr, ObjectName, Value, VisitorMut};

use crate::catalog::Listing;
use crate::sql::syntax::{visit, visit_mut};

/// Turns `SHOW DATABASES` and `SHOW TABLES IN db` into queries of `information_schema`.
pub(crate) fn expand_show(statement: &mut Statement, state: &SessionState) -> Result<Listing> {
    let shown = match &*statement {
        Statement::Statement(inner) => Some(&**inner),
        _ => None,
    };
    let words = shown.filter(|inner| {
        use ast::Statement::{ShowDatabases, ShowSchemas, ShowTables};
        matches!(
            inner,
            ShowDatabases { .. } | ShowSchemas { .. } | ShowTables { .. }
        )
    });
    // Comparing the text leaves any further clause to DataFusion, which refuses it.
    let (listing, query) = match (shown, words.map(ToString::to_string).as_deref()) {
        (_, Some("SHOW TABLES")) => return Ok(Listing::AllTables),
        (_, Some("SHOW DATABASES" | "SHOW SCHEMAS")) => (
            Listing::Databases,
            "SELECT schema_name FROM information_schema.schemata ORDER BY 1",
        ),
        (Some(ast::Statement::ShowTables { show_options, .. }), Some(words)) => {
            let place = show_options
                .show_in
                .as_ref()
                .filter(|place| words == format!("SHOW TABLES {place}"));
            let parts = place
                .and_then(|place| place.parent_name.as_ref())
                .map_or(&[][..], |name| &name.0);
            let [ast::ObjectNamePart::Identifier(name)] = parts else {
                return Ok(Listing::Nothing);
            };
            let is_exact = name.quote_style.is_some()
                || !state.config_options().sql_parser.enable_ident_normalization;
            let name = if is_exact {
                name.value.clone()
            } else {
                name.value.to_lowercase()
            };
            (
                Listing::TablesIn(name),
                "SELECT * FROM information_schema.tables WHERE table_schema = '' ORDER BY table_name",
            )
        }
        _ => return Ok(named_listing(statement)),
    };
    if let Some(query) = DFParser::parse_sql(query)?.pop_front() {
        *statement = query;
    }
    if let Listing::TablesIn(name) = &listing {
        let _ = visit_mut(statement, &mut Fill(name));
    }
    Ok(listing)
}

/// The names for the views of `information_schema` that `statement` names itself.
fn named_listing(statement: &Statement) -> Listing {
    struct Finder(Listing);
    impl ast::Visitor for Finder {
        type Break = ();

        fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
            match name
                .to_string()
                .to_lowercase()
                .replace('"', "")
                .rsplit_once("information_schema.")
            {
                Some((_, "tables" | "columns")) => self.0 = Listing::AllTables,
                Some((_, "schemata")) if self.0 == Listing::Nothing => self.0 = Listing::Databases,
                _ => {}
            }
            ControlFlow::Continue(())
        }
    }
    let mut finder = Finder(Listing::Nothing);
    let _ = visit(statement, &mut finder);
    finder.0
}

/// Puts a name in place of the query's text constant, as a node and never as text.
struct Fill<'a>(&'a str);

impl VisitorMut for Fill<'_> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Value(constant) = expr {
            constant.value = Value::SingleQuotedString(self.0.to_owned());
        }
        ControlFlow::Continue(())
    }
}
