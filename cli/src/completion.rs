//! Completes the names of schemas, tables and columns at the prompt.

use std::collections::BTreeSet;
use std::time::Duration;

use datafusion::arrow::array::AsArray;
use datafusion::common::TableReference;
use datafusion::common::utils::quote_identifier;
use datafusion::prelude::SessionContext;
use datafusion_dpp::SessionContextExt;
use futures::future::join_all;
use rustyline::completion::Completer;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{Context, Helper};
use tokio::runtime::Handle;

/// A table that takes longer to open offers no columns.
const PATIENCE: Duration = Duration::from_secs(3);
/// While a statement names no table, all tables offer their columns, unless there are more.
const MAX_UNNAMED_TABLES: usize = 30;

pub(crate) struct Names {
    pub(crate) ctx: SessionContext,
    /// The statement's lines before the one that is being edited.
    pub(crate) earlier_lines: String,
}

impl Names {
    fn tables(&self) -> Vec<String> {
        let names = self.ctx.copied_config().options().catalog.clone();
        let schema = self
            .ctx
            .catalog(&names.default_catalog)
            .and_then(|c| c.schema(&names.default_schema));
        schema
            .map(|schema| schema.table_names())
            .unwrap_or_default()
    }

    fn schemas(&self) -> Vec<String> {
        let names = self.ctx.copied_config().options().catalog.clone();
        let mut schemas = self
            .ctx
            .catalog(&names.default_catalog)
            .map(|catalog| catalog.schema_names())
            .unwrap_or_default();
        schemas.retain(|schema| *schema != names.default_schema);
        schemas
    }

    /// A catalog lists a database's tables only when a statement asks.
    async fn tables_in(&self, schema: &str) -> Option<Vec<String>> {
        let statement = self
            .ctx
            .parse_statements(&format!("SHOW TABLES IN {}", quote_identifier(schema)))
            .pop()?
            .ok()?;
        let listing = async { self.ctx.execute_statement(statement).await?.collect().await };
        let batches = tokio::time::timeout(PATIENCE, listing).await.ok()?.ok()?;
        let columns = batches
            .iter()
            .filter_map(|batch| batch.column_by_name("table_name")?.as_string_opt::<i32>());
        Some(columns.flatten().flatten().map(str::to_owned).collect())
    }

    async fn columns(&self, statement: &str) -> Vec<String> {
        let (all, statement) = (self.tables(), statement.to_lowercase());
        let is_named = |table: &&String| {
            let table = table.to_lowercase();
            statement.match_indices(&table).any(|(at, _)| {
                !statement[..at].ends_with(is_in_name)
                    && !statement[at + table.len()..].starts_with(is_in_name)
            })
        };
        let mut tables = Vec::from_iter(all.iter().filter(is_named));
        let schemas = self.schemas();
        let words = statement
            .split(|c| !is_in_name(c) && c != '.')
            .filter_map(|word| word.split_once('.'));
        let qualified = words.filter(|(schema, _)| schemas.iter().any(|known| known == schema));
        let qualified =
            Vec::from_iter(qualified.map(|(schema, table)| TableReference::partial(schema, table)));
        if tables.is_empty() && qualified.is_empty() && all.len() <= MAX_UNNAMED_TABLES {
            tables.extend(&all);
        }
        let names = tables
            .into_iter()
            .map(|name| TableReference::bare(name.as_str()))
            .chain(qualified);
        let opening =
            names.map(|name| tokio::time::timeout(PATIENCE, self.ctx.table_provider(name)));
        let opened = join_all(opening).await.into_iter().flatten().flatten();
        let fields = opened.flat_map(|table| table.schema().fields().to_vec());
        fields.map(|field| field.name().clone()).collect()
    }
}

fn wait_for<T>(work: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| Handle::current().block_on(work))
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn is_followed_by_a_table(text: &str) -> bool {
    let word = text
        .split_whitespace()
        .next_back()
        .unwrap_or_default()
        .to_lowercase();
    matches!(
        word.as_str(),
        "from" | "join" | "into" | "overwrite" | "table" | "describe" | "copy"
    )
}

impl Completer for Names {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let before = line[..cursor].trim_end_matches(is_in_name);
        let typed = line[before.len()..cursor].to_lowercase();
        // A name that needs quotes brings its own.
        let before = before.strip_suffix('"').unwrap_or(before);

        let owner = before.strip_suffix('.').map(|owner| {
            owner
                .rsplit(|c| !is_in_name(c))
                .next()
                .unwrap_or_default()
                .to_lowercase()
        });
        let schema = owner
            .as_ref()
            .filter(|owner| self.schemas().contains(owner));
        let mut names = match (&owner, schema) {
            (_, Some(schema)) => wait_for(self.tables_in(schema)).unwrap_or_default(),
            (Some(_), None) => vec![],
            (None, _) => [self.tables(), self.schemas()].concat(),
        };
        if schema.is_none() && !is_followed_by_a_table(&format!("{}{before}", self.earlier_lines)) {
            let statement = format!("{}{before} {}", self.earlier_lines, &line[cursor..]);
            names.extend(wait_for(self.columns(&statement)));
        }
        names.retain(|name| {
            name.to_lowercase().starts_with(&typed) && !name.contains(char::is_control)
        });
        let quoted =
            BTreeSet::from_iter(names.iter().map(|name| quote_identifier(name).into_owned()));
        Ok((before.len(), quoted.into_iter().collect()))
    }
}

impl Hinter for Names {
    type Hint = String;
}

impl Highlighter for Names {}
impl Validator for Names {}
impl Helper for Names {}
