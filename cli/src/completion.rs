//! Completes the names of tables and columns at the prompt.

use std::collections::BTreeSet;
use std::time::Duration;

use datafusion::common::TableReference;
use datafusion::common::utils::quote_identifier;
use datafusion::prelude::SessionContext;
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
        if tables.is_empty() && all.len() <= MAX_UNNAMED_TABLES {
            tables.extend(&all);
        }
        let opening = tables.into_iter().map(|name| {
            tokio::time::timeout(
                PATIENCE,
                self.ctx.table_provider(TableReference::bare(name.as_str())),
            )
        });
        let opened = join_all(opening).await.into_iter().flatten().flatten();
        let fields = opened.flat_map(|table| table.schema().fields().to_vec());
        fields.map(|field| field.name().clone()).collect()
    }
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

        let mut names = if before.ends_with('.') {
            vec![]
        } else {
            self.tables()
        };
        if !is_followed_by_a_table(&format!("{}{before}", self.earlier_lines)) {
            let statement = format!("{}{before} {}", self.earlier_lines, &line[cursor..]);
            names.extend(tokio::task::block_in_place(|| {
                Handle::current().block_on(self.columns(&statement))
            }));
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
