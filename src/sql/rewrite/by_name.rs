//! `INSERT INTO t BY NAME query`, which the SQL parser does not know.
//!
//! The two words are parsed as the column list `("BY NAME")`. Once the query has been planned, the names of its
//! columns replace that list.

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Ident, Insert, ObjectName};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::writes::table_of;
use crate::names::same_name;
use crate::sql::syntax::innermost;

const MARK: &str = "BY NAME";

pub(crate) fn mark_by_name(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let keyword = |token: &TokenWithSpan| match &token.token {
        Token::Word(word) => word.keyword,
        _ => Keyword::NoKeyword,
    };
    let (mut marked, mut is_in_head, mut by) = (vec![], false, None);
    for token in tokens {
        match (keyword(&token), &token.token) {
            (_, Token::Whitespace(_)) => {}
            (Keyword::NAME, _) if by.is_some() => {
                marked.truncate(by.take().unwrap_or_default());
                let list = [
                    Token::LParen,
                    Token::make_word(MARK, Some('"')),
                    Token::RParen,
                ];
                marked.extend(list.map(|part| TokenWithSpan::new(part, token.span)));
                is_in_head = false;
                continue;
            }
            (Keyword::BY, _) if is_in_head => by = Some(marked.len()),
            (Keyword::SELECT | Keyword::FROM | Keyword::VALUES | Keyword::WITH, _)
            | (_, Token::LParen | Token::SemiColon) => (is_in_head, by) = (false, None),
            (other, _) => (is_in_head, by) = (is_in_head || other == Keyword::INSERT, None),
        }
        marked.push(token);
    }
    marked
}

/// The insert in `statement`, if it is by name.
pub(crate) fn insert_by_name(statement: &mut Statement) -> Option<&mut Insert> {
    match innermost(statement)? {
        ast::Statement::Insert(insert) if insert.columns == [column(MARK)] => Some(insert),
        _ => None,
    }
}

/// Gives `insert` the table's columns that have the query's `names`, in any case.
pub(crate) async fn list_columns(
    insert: &mut Insert,
    names: &[String],
    state: &SessionState,
) -> Result<()> {
    let (name, table) = table_of(&insert.table, state).await?;
    let schema = table.schema();
    let known = Vec::from_iter(schema.fields().iter().map(|field| field.name()));
    insert.columns.clear();
    for given in names {
        let alike = Vec::from_iter(known.iter().filter(|known| same_name(known, given)));
        insert.columns.push(match alike[..] {
            _ if known.contains(&given) => column(given),
            [one] => column(one),
            _ => return plan_err!("{name} has no column '{given}'. Its columns are {known:?}"),
        });
    }
    Ok(())
}

fn column(name: &str) -> ObjectName {
    Ident::with_quote('"', name).into()
}
