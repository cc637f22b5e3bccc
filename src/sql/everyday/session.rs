//! Whether a session has everyday SQL, and `USE`.

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{self, Set, Use};

use crate::catalog::has_schema;
use crate::sql::syntax::text;

/// Marks a session that has it.
#[derive(Debug)]
#[cfg_attr(not(feature = "everyday"), allow(dead_code))]
pub(super) struct EverydaySql;

pub(in crate::sql) fn is_everyday(state: &SessionState) -> bool {
    state.config().get_extension::<EverydaySql>().is_some()
}

/// Turns `USE db` into a `SET` of the default schema.
pub(in crate::sql) async fn use_as_setting(
    statement: &mut Statement,
    state: &SessionState,
) -> Result<()> {
    let Statement::Statement(inner) = statement else {
        return Ok(());
    };
    let (ast::Statement::Use(Use::Object(name) | Use::Schema(name) | Use::Database(name)), true) =
        (&**inner, is_everyday(state))
    else {
        return Ok(());
    };
    let options = state.config_options();
    let name = object_name_to_table_reference(
        name.clone(),
        options.sql_parser.enable_ident_normalization,
    )?;
    let is_of_catalog = name.catalog().is_none()
        && name
            .schema()
            .is_none_or(|catalog| catalog == options.catalog.default_catalog);
    if !is_of_catalog || !has_schema(state, name.table()).await? {
        return plan_err!("There is no schema {name}");
    }
    **inner = ast::Statement::Set(Set::SingleAssignment {
        scope: None,
        hivevar: false,
        variable: Vec::from(["datafusion", "catalog", "default_schema"].map(ast::Ident::new))
            .into(),
        values: vec![text(name.table())],
    });
    Ok(())
}
