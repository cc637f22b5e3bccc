//! A clause is used, or it is an error.
//!
//! The parser reads the clauses of many dialects, and DataFusion's planner passes over some of them: it takes
//! `DELETE FROM t PARTITION (p1)` for `DELETE FROM t`. So each structure is taken apart here by the names of all its
//! fields, and a field that a later parser adds does not compile until it is put under `used` or `refused`.
//!
//! The planner fails by itself on a kind of statement, table, join or expression that it does not know.

use std::fmt::Display;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::common::{Result, not_impl_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToStatement, CreateExternalTable, Statement};
use datafusion::sql::sqlparser::ast::{self, *};

use crate::sql::syntax::visit;

/// What is refused, in the words of SQL.
type Checked = ControlFlow<String>;

/// Takes a structure apart, and returns early if it has one of the `refused` fields. Each field becomes a variable.
/// An error names the field, or the words after its `=`.
macro_rules! fields {
    ($value:expr => $($kind:ident)::+, used: [$($used:ident)*], refused: [$($field:ident $(= $words:literal)?)*]) => {
        #[allow(unused_variables, irrefutable_let_patterns)]
        let $($kind)::+ { $($used,)* $($field,)* } = $value else { return Continue(()) };
        $(if $field.is_given() {
            let name = stringify!($field).replace('_', " ").to_uppercase();
            return Break([$($words,)? name.as_str()][0].to_owned());
        })*
    };
}

trait Clause {
    fn is_given(&self) -> bool;
}

impl Clause for bool {
    fn is_given(&self) -> bool {
        *self
    }
}

impl<T> Clause for Option<T> {
    fn is_given(&self) -> bool {
        self.is_some()
    }
}

impl<T> Clause for Vec<T> {
    fn is_given(&self) -> bool {
        !self.is_empty()
    }
}

pub(super) fn check_clauses(statement: &Statement, state: &SessionState) -> Result<()> {
    as_error(check_own_kinds(statement))?;
    as_error(visit(statement, &mut Checker(state)))
}

/// Checks a table that is about to be planned. Time travel has been applied by then, if it can be.
pub(super) fn check_planned_table(table: &TableFactor) -> Result<()> {
    match table {
        TableFactor::Table {
            version: Some(version),
            ..
        } => as_error(refuse(version)),
        _ => as_error(check_table(table)),
    }
}

fn as_error(checked: Checked) -> Result<()> {
    match checked {
        Break(words) => not_impl_err!("{words} is not supported"),
        Continue(()) => Ok(()),
    }
}

fn refuse(words: impl ToString) -> Checked {
    Break(words.to_string().trim().to_owned())
}

fn refuse_any(clauses: impl IntoIterator<Item = impl ToString>) -> Checked {
    clauses.into_iter().try_for_each(refuse)
}

struct Checker<'a>(&'a SessionState);

impl Visitor for Checker<'_> {
    type Break = String;

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> Checked {
        STATEMENTS.iter().try_for_each(|check| check(statement))
    }

    fn pre_visit_query(&mut self, query: &Query) -> Checked {
        fields!(query => Query, used: [with body order_by limit_clause pipe_operators],
            refused: [fetch locks = "FOR UPDATE or FOR SHARE" for_clause = "FOR" settings format_clause = "FORMAT"]);
        if let Some(with) = with {
            fields!(with => With, used: [with_token recursive cte_tables], refused: []);
            for cte in cte_tables {
                fields!(cte => Cte, used: [alias query materialized closing_paren_token],
                    refused: [from = "FROM after a CTE"]);
                check_alias(alias)?;
            }
        }
        if let Some(order_by) = order_by {
            fields!(order_by => OrderBy, used: [kind], refused: [interpolate]);
            if let OrderByKind::Expressions(keys) = kind {
                check_order(keys)?;
            }
        }
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> Checked {
        // A hint is a comment, and changes no answer.
        fields!(select => Select,
            used: [select_token optimizer_hints distinct top_before_distinct projection into from selection group_by
                distribute_by having named_window qualify window_before_qualify flavor],
            refused: [select_modifiers top exclude lateral_views = "LATERAL VIEW" prewhere connect_by cluster_by
                sort_by value_table_mode = "SELECT AS STRUCT or AS VALUE"]);
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = group_by;
        refuse_any(modifiers)?;
        if let Some(into) = into {
            fields!(into => SelectInto, used: [table targets], refused: [temporary unlogged]);
        }
        for item in projection {
            if let SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) = item
            {
                fields!(options => WildcardAdditionalOptions, used: [wildcard_token opt_exclude opt_except opt_replace],
                    refused: [opt_ilike = "* ILIKE" opt_rename = "* RENAME" opt_alias = "* AS"]);
            }
        }
        for NamedWindowDefinition(_, window) in named_window {
            if let NamedWindowExpr::WindowSpec(window) = window {
                check_window(window)?;
            }
        }
        from.iter().try_for_each(check_joins)
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> Checked {
        check_table(table)
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> Checked {
        match expr {
            Expr::Function(call) => check_call(call, self.0),
            Expr::Cast { data_type, .. } => check_type(data_type),
            _ => Continue(()),
        }
    }
}

fn check_own_kinds(statement: &Statement) -> Checked {
    match statement {
        Statement::CreateExternalTable(create) => {
            fields!(create => CreateExternalTable, used: [name columns file_type locations table_partition_cols
                order_exprs if_not_exists or_replace unbounded options constraints], refused: [temporary]);
            order_exprs.iter().try_for_each(|keys| check_order(keys))?;
            let mut rules = columns.iter().flat_map(|column| &column.options);
            refuse_any(
                rules
                    .find(|rule| rule.option == ColumnOption::NotNull)
                    .map(unenforced),
            )?;
            check_columns(columns, constraints)
        }
        Statement::CopyTo(copy) => {
            fields!(copy => CopyToStatement, used: [source target partitioned_by stored_as options], refused: []);
            Continue(())
        }
        Statement::Explain(explain) => check_own_kinds(&explain.statement),
        Statement::Statement(_) | Statement::CreateExternalCatalog(_) | Statement::Reset(_) => {
            Continue(())
        }
    }
}

/// Each passes any statement of another kind. The planner names every field of `CREATE TABLE`, `SHOW TABLES`,
/// `SHOW COLUMNS`, `EXECUTE` and `TRUNCATE` itself, and refuses those that it does not use.
const STATEMENTS: [fn(&ast::Statement) -> Checked; 7] = [
    check_write,
    check_definition,
    |statement| {
        fields!(statement => ast::Statement::Drop, used: [object_type if_exists names cascade restrict],
            refused: [purge temporary table = "ON"]);
        let has_dependents = matches!(object_type, ObjectType::Schema | ObjectType::Database);
        refuse_any((*cascade && !has_dependents).then_some("CASCADE"))
    },
    |statement| {
        fields!(statement => ast::Statement::CreateSchema, used: [schema_name if_not_exists],
            refused: [or_replace with options default_collate_spec = "DEFAULT COLLATE" clone]);
        refuse_any((!matches!(schema_name, SchemaName::Simple(_))).then_some("AUTHORIZATION"))
    },
    |statement| {
        fields!(statement => ast::Statement::CreateDatabase, used: [db_name if_not_exists],
            refused: [location managed_location or_replace transient clone data_retention_time_in_days
                max_data_extension_time_in_days external_volume catalog replace_invalid_characters
                default_ddl_collation storage_serialization_policy comment default_charset default_collation
                catalog_sync catalog_sync_namespace_mode catalog_sync_namespace_flatten_delimiter with_tags
                with_contacts]);
        Continue(())
    },
    |statement| {
        fields!(statement => ast::Statement::Explain, used: [describe_alias analyze verbose statement format],
            refused: [query_plan estimate options]);
        Continue(())
    },
    |statement| {
        fields!(statement => ast::Statement::ExplainTable, used: [describe_alias has_table_keyword table_name],
            refused: [hive_format = "DESCRIBE EXTENDED or FORMATTED"]);
        Continue(())
    },
];

fn check_write(statement: &ast::Statement) -> Checked {
    match statement {
        ast::Statement::Insert(insert) => {
            fields!(insert => Insert,
                used: [insert_token or into table columns overwrite source has_table_keyword replace_into],
                refused: [optimizer_hints ignore table_alias assignments = "INSERT … SET"
                    partitioned = "INSERT … PARTITION" after_columns on = "ON CONFLICT or ON DUPLICATE KEY" returning
                    output priority insert_alias settings format_clause multi_table_insert_type
                    multi_table_into_clauses multi_table_when_clauses multi_table_else_clause]);
        }
        ast::Statement::Delete(delete) => {
            fields!(delete => Delete, used: [delete_token from selection],
                refused: [optimizer_hints tables = "A table before FROM" using returning output order_by
                    limit = "DELETE with a LIMIT"]);
        }
        ast::Statement::Update(update) => {
            fields!(update => Update, used: [update_token table assignments from selection],
                refused: [optimizer_hints returning output or order_by limit = "UPDATE with a LIMIT"]);
            check_joins(table)?;
        }
        ast::Statement::Merge(merge) => {
            fields!(merge => Merge, used: [merge_token into table source on clauses], refused: [optimizer_hints output]);
        }
        _ => {}
    }
    Continue(())
}

fn check_definition(statement: &ast::Statement) -> Checked {
    match statement {
        ast::Statement::CreateTable(create) => check_columns(&create.columns, &create.constraints),
        ast::Statement::CreateView(create) => {
            fields!(create => CreateView, used: [or_replace name name_before_not_exists columns query options],
                refused: [or_alter materialized secure cluster_by comment with_no_schema_binding if_not_exists
                    temporary copy_grants to params = "ALGORITHM, DEFINER or SQL SECURITY"]);
            for column in columns {
                fields!(column => ViewColumnDef, used: [name], refused: [data_type = "A view's column type" options]);
            }
            Continue(())
        }
        ast::Statement::Set(Set::SingleAssignment { values, .. }) => {
            refuse_any((values.len() > 1).then_some("SET with several values"))
        }
        _ => Continue(()),
    }
}

/// The optimizer would rely on such a rule, though nothing checks that the rows keep it.
fn unenforced(rule: impl Display) -> String {
    format!("{rule}, which nothing enforces,")
}

fn check_columns(columns: &[ColumnDef], constraints: &[TableConstraint]) -> Checked {
    use ColumnOption::{Comment, Default, NotNull, Null};
    refuse_any(constraints.iter().map(unenforced))?;
    for column in columns {
        fields!(column => ColumnDef, used: [name data_type options], refused: []);
        check_type(data_type)?;
        let rules = options.iter().map(|rule| &rule.option);
        let rules = rules.filter(|rule| !matches!(rule, Null | NotNull | Default(_) | Comment(_)));
        refuse_any(rules.map(unenforced))?;
    }
    Continue(())
}

/// The planner gives every `FLOAT(n)` the 24 bits of a `REAL`.
fn check_type(data_type: &DataType) -> Checked {
    match data_type {
        DataType::Float(ExactNumberInfo::Precision(25..)) => {
            refuse(format!("{data_type} in place of DOUBLE"))
        }
        _ => Continue(()),
    }
}

fn check_table(table: &TableFactor) -> Checked {
    let alias = match table {
        TableFactor::Table { .. } => {
            fields!(table => TableFactor::Table, used: [name alias args version],
                refused: [with_hints = "WITH after a table" with_ordinality partitions = "PARTITION (…)" json_path
                    sample = "TABLESAMPLE" index_hints]);
            if let Some(call) = args {
                fields!(call => TableFunctionArgs, used: [args], refused: [settings]);
            }
            alias
        }
        TableFactor::Derived { .. } => {
            fields!(table => TableFactor::Derived, used: [lateral subquery alias], refused: [sample = "TABLESAMPLE"]);
            alias
        }
        TableFactor::Function { .. } => {
            fields!(table => TableFactor::Function, used: [lateral name args alias], refused: [with_ordinality]);
            let is_named = |argument: &&FunctionArg| !matches!(argument, FunctionArg::Unnamed(_));
            refuse_any(args.iter().filter(is_named))?;
            alias
        }
        TableFactor::UNNEST { .. } => {
            fields!(table => TableFactor::UNNEST, used: [alias array_exprs],
                refused: [with_offset with_offset_alias with_ordinality]);
            alias
        }
        _ => {
            fields!(table => TableFactor::NestedJoin, used: [table_with_joins alias], refused: []);
            check_joins(table_with_joins)?;
            alias
        }
    };
    alias.iter().try_for_each(check_alias)
}

fn check_alias(alias: &TableAlias) -> Checked {
    fields!(alias => TableAlias, used: [explicit name columns], refused: [at]);
    // The parser takes the first word of DuckDB's join for an alias.
    let is_keyword = !explicit && name.to_string().eq_ignore_ascii_case("positional");
    refuse_any(is_keyword.then_some("POSITIONAL JOIN"))?;
    for column in columns {
        fields!(column => TableAliasColumnDef, used: [name], refused: [data_type = "A type in a table's alias"]);
    }
    Continue(())
}

fn check_joins(tables: &TableWithJoins) -> Checked {
    fields!(tables => TableWithJoins, used: [relation joins], refused: []);
    for join in joins {
        fields!(join => Join, used: [relation join_operator], refused: [global]);
    }
    Continue(())
}

fn check_order(keys: &[OrderByExpr]) -> Checked {
    for key in keys {
        fields!(key => OrderByExpr, used: [expr options], refused: [with_fill]);
        fields!(options => OrderByOptions, used: [sort nulls_first], refused: []);
        refuse_any(matches!(sort, Some(OrderBySort::Using(_))).then_some("ORDER BY … USING"))?;
    }
    Continue(())
}

fn check_window(window: &WindowSpec) -> Checked {
    fields!(window => WindowSpec, used: [window_name partition_by order_by window_frame], refused: []);
    if let Some(frame) = window_frame {
        fields!(frame => WindowFrame, used: [units start_bound end_bound], refused: []);
    }
    check_order(order_by)
}

/// Which clauses a call may have depends on its function: `abs(x) FILTER (…)` is planned as `abs(x)`.
fn check_call(call: &Function, state: &SessionState) -> Checked {
    fields!(call => Function, used: [name uses_odbc_syntax parameters args within_group filter null_treatment over],
        refused: []);
    let name = name.to_string().trim_matches('"').to_lowercase();
    let (mut is_distinct, mut is_ordered) = (false, within_group.is_given());
    let mut nulls = *null_treatment;
    check_order(within_group)?;
    if let FunctionArguments::List(list) = args {
        fields!(list => FunctionArgumentList, used: [duplicate_treatment args clauses], refused: []);
        is_distinct = *duplicate_treatment == Some(DuplicateTreatment::Distinct);
        for clause in clauses {
            match clause {
                FunctionArgumentClause::IgnoreOrRespectNulls(given) => nulls = Some(*given),
                FunctionArgumentClause::OrderBy(keys) => {
                    is_ordered = true;
                    check_order(keys)?;
                }
                other => refuse(other)?,
            }
        }
    }
    if let Some(WindowType::WindowSpec(window)) = over {
        check_window(window)?;
    }
    let aggregate = state.aggregate_functions().get(&name);
    let is_window = over.is_some() && state.window_functions().contains_key(&name);
    let is_scalar = !is_window && aggregate.is_none();
    let is_aggregate = !is_window && !is_scalar;
    let can_skip_nulls = matches!(&*name, "lag" | "lead" | "first_value" | "last_value")
        || is_window && name == "nth_value"
        || aggregate.is_some_and(|function| function.supports_null_handling_clause());
    let misfits = [
        (
            *parameters != FunctionArguments::None,
            "A second list of arguments",
        ),
        (
            matches!(args, FunctionArguments::Subquery(_)),
            "A subquery without its own brackets",
        ),
        (is_distinct && !is_aggregate, "DISTINCT"),
        (is_ordered && !is_aggregate, "ORDER BY"),
        (filter.is_some() && !is_aggregate, "FILTER"),
        (
            over.is_some() && is_scalar && state.scalar_functions().contains_key(&name),
            "OVER",
        ),
        (
            nulls == Some(NullTreatment::IgnoreNulls) && !can_skip_nulls,
            "IGNORE NULLS",
        ),
    ];
    let misfits = misfits.into_iter().filter(|(is_given, _)| *is_given);
    refuse_any(misfits.map(|(_, words)| format!("{words} for {name}()")))
}
