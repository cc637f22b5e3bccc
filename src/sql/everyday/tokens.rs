//! Rewrites the tokens that the parser would refuse or misread. Most become a mark that it can read, which is then
//! found again in the tree:
//!
//! ```text
//! filter(tags, t -> t <> 'new')     filter(tags, "lambda of t" => t <> 'new')
//! ASOF JOIN r ON test               JOIN r ON "as of" AND test
//! SUMMARIZE t                       SELECT * FROM (SELECT * FROM t) AS "summary of"
//! COPY t TO 'f' (HEADER false)      COPY t TO 'f' OPTIONS ('duckdb.header' 'false')
//! ```

use std::collections::HashMap;
use std::ops::Range;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

pub(super) const LAMBDA: &str = "lambda of ";
pub(super) const AS_OF: &str = "as of";
pub(super) const SUMMARY: &str = "summary of";
pub(super) const COPY_OPTION: &str = "duckdb.";

/// Anywhere else, `->` reads JSON.
const TAKE_LAMBDAS: &str = "aggregate all_match any_match apply array_any_match array_apply array_filter array_first \
    array_reduce array_sort array_transform exists filter forall list_any_match list_apply list_filter list_first \
    list_reduce list_transform map_filter none_match reduce transform transform_keys transform_values zip_with";

pub(in crate::sql) fn mark_everyday(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let is_shown = |token: &TokenWithSpan| !matches!(token.token, Token::Whitespace(_));
    let mut marker = Marker {
        tokens: tokens
            .iter()
            .filter(|token| is_shown(token))
            .map(|token| &token.token)
            .collect(),
        edits: HashMap::new(),
        endings: HashMap::new(),
    };
    marker.mark();
    let Marker {
        mut edits,
        mut endings,
        ..
    } = marker;
    if edits.is_empty() {
        return tokens;
    }
    let (mut marked, mut at) = (vec![], 0);
    for token in tokens {
        if !is_shown(&token) {
            marked.push(token);
            continue;
        }
        let new = edits.remove(&at).unwrap_or_else(|| vec![token.token]);
        let new = new
            .into_iter()
            .chain(endings.remove(&at).unwrap_or_default());
        marked.extend(new.map(|new| TokenWithSpan::new(new, token.span)));
        at += 1;
    }
    marked
}

struct Marker<'a> {
    /// Without spaces and comments.
    tokens: Vec<&'a Token>,
    /// What takes the place of a token, and what follows one.
    edits: HashMap<usize, Vec<Token>>,
    endings: HashMap<usize, Vec<Token>>,
}

impl Marker<'_> {
    fn mark(&mut self) {
        let (mut brackets, mut start, mut parameters) = (vec![], 0, 0);
        for at in 0..self.tokens.len() {
            match self.token(at) {
                Token::LParen | Token::LBracket | Token::LBrace => brackets.push(at),
                Token::RParen | Token::RBracket | Token::RBrace => _ = brackets.pop(),
                Token::SemiColon => (brackets, start, parameters) = (vec![], at + 1, 0),
                Token::Placeholder(mark) if mark == "?" => {
                    parameters += 1;
                    self.replace(
                        at..at + 1,
                        vec![Token::Placeholder(format!("${parameters}"))],
                    );
                }
                Token::Comma
                    if let Some(call) = brackets.last().and_then(|open| open.checked_sub(1)) =>
                {
                    self.lambda(call, at + 1);
                }
                Token::Word(_) if self.is(at, "asof") => self.as_of(at),
                Token::Word(_) if self.is(at, "array") => self.array(at),
                Token::Word(_) if self.is(at, "from") => self.table_first(at, start),
                Token::Word(_) if self.is(at, "interval") => self.interval(at),
                Token::Word(_) if self.is(at, "div") => self.div(at),
                Token::Word(_) if self.is(at, "summarize") => self.summarize(at, start),
                Token::Word(_)
                    if self.is(at, "to") && self.is(start, "copy") && brackets.is_empty() =>
                {
                    self.copy_options(at)
                }
                Token::Word(_)
                    if at == start && self.is(at, "show") && self.is(at + 1, "partitions") =>
                {
                    self.show_partitions(at)
                }
                _ => {}
            }
        }
    }

    fn token(&self, at: usize) -> &Token {
        self.tokens.get(at).copied().unwrap_or(&Token::EOF)
    }

    fn word(&self, at: usize) -> Option<&str> {
        match self.token(at) {
            Token::Word(word) if word.quote_style.is_none() => Some(&word.value),
            _ => None,
        }
    }

    /// Whether the token is one of the `words`, which spaces separate.
    fn is(&self, at: usize, words: &str) -> bool {
        self.word(at)
            .is_some_and(|own| words.split(' ').any(|word| word.eq_ignore_ascii_case(own)))
    }

    /// The first token from `start` on that `is_wanted` and in no further brackets, or else the one that ends them all.
    fn find(&self, start: usize, is_wanted: impl Fn(usize) -> bool) -> usize {
        let mut depth = 0_usize;
        let found = (start..).find(|at| {
            let is_found = depth == 0 && is_wanted(*at);
            match self.token(*at) {
                Token::SemiColon | Token::EOF => return true,
                Token::RParen if depth == 0 => return true,
                Token::LParen => depth += 1,
                Token::RParen => depth -= 1,
                _ => {}
            }
            is_found
        });
        found.unwrap_or(start)
    }

    fn replace(&mut self, old: Range<usize>, new: Vec<Token>) {
        self.edits.extend(old.clone().map(|at| (at, vec![])));
        self.edits.insert(old.start, new);
    }

    /// `x ->`, `(x, y) ->` or `lambda x, y:`, at the `start` of an argument.
    fn lambda(&mut self, call: usize, start: usize) {
        let is_bare = *self.token(start + 1) == Token::Arrow;
        let is_listed = *self.token(start) == Token::LParen;
        if !(is_bare || is_listed || self.is(start, "lambda")) || !self.is(call, TAKE_LAMBDAS) {
            return;
        }
        let (mut end, mut names) = (start + usize::from(!is_bare), vec![]);
        while let Some(name) = self.word(end) {
            names.push(name);
            end += 1;
            if *self.token(end) != Token::Comma {
                break;
            }
            end += 1;
        }
        end += match (self.token(end), self.token(end + 1)) {
            (Token::RParen, Token::Arrow) if is_listed => 2,
            (Token::Arrow, _) if is_bare => 1,
            (Token::Colon, _) if !is_listed => 1,
            _ => return,
        };
        let mark = name(&format!("{LAMBDA}{}", names.join(" ")));
        self.replace(start..end, vec![mark, Token::RArrow]);
        if self.is(call, "exists") {
            self.replace(call..call + 1, words("any_match"));
        }
    }

    fn as_of(&mut self, at: usize) {
        let on = self.find(at + 1, |at| self.is(at, "on using match_condition"));
        if self.is(at + 1, "join left inner") && self.is(on, "on") {
            self.replace(at..at + 1, vec![]);
            self.endings
                .insert(on, [vec![name(AS_OF)], words("AND")].concat());
        }
    }

    /// The parser takes `FROM t` without a `SELECT` only if no clause follows.
    fn table_first(&mut self, at: usize, start: usize) {
        let before = at.wrapping_sub(1);
        let is_in_brackets =
            *self.token(before) == Token::LParen && !self.is(at.wrapping_sub(2), "trim");
        if (at == start || is_in_brackets || self.is(before, "as union summarize explain analyze"))
            && self.is(
                self.find(at + 1, |at| {
                    self.is(at, "select where group qualify union except intersect")
                }),
                "where group qualify",
            )
        {
            self.replace(
                at..at + 1,
                [words("SELECT"), vec![Token::Mul], words("FROM")].concat(),
            );
        }
    }

    /// The parser takes the brackets of `INTERVAL (3) DAY` for a precision.
    fn interval(&mut self, at: usize) {
        if let (Token::LParen, count @ Token::Number(..), Token::RParen) = (self.token(at + 1), self.token(at + 2), self.token(at + 3))
            && self.is(at + 4, "year years month months week weeks day days hour hours minute minutes second seconds")
        {
            self.replace(at + 1..at + 4, vec![count.clone()]);
        }
    }

    /// Spark's `array(1, 2)`.
    fn array(&mut self, at: usize) {
        let is_query = self.is(at + 2, "select with from values");
        if *self.token(at + 1) == Token::LParen && !is_query && !self.is(at.wrapping_sub(1), "as") {
            self.replace(at..at + 1, words("make_array"));
        }
    }

    /// `a DIV b`. The parser fails on this word wherever an operator can stand.
    fn div(&mut self, at: usize) {
        use Token::{LParen, Number, RParen, Word};
        let before = at.wrapping_sub(1);
        let is_value = |at| {
            !self.is(at, "all and as between by case distinct else end from group having in is join limit not on or order select set table then when where with")
        };
        if matches!(self.token(before), Word(_) | Number(..) | RParen)
            && matches!(self.token(at + 1), Word(_) | Number(..) | LParen)
            && is_value(before)
            && is_value(at + 1)
        {
            self.replace(at..at + 1, vec![Token::DuckIntDiv]);
        }
    }

    fn summarize(&mut self, at: usize, start: usize) {
        let is_subquery = *self.token(at.wrapping_sub(1)) == Token::LParen
            && self.is(at.wrapping_sub(2), "from join as");
        let end = self.find(at + 1, |_| false);
        if (at != start && !is_subquery) || end == at + 1 {
            return;
        }
        let all = [words("SELECT"), vec![Token::Mul], words("FROM")].concat();
        let is_query = self.is(at + 1, "select with from values");
        let source = if is_query { vec![] } else { all.clone() };
        let opening = at..at + 1 + usize::from(self.is(at + 1, "table"));
        self.replace(opening, [all, vec![Token::LParen], source].concat());
        let ending = [vec![Token::RParen], words("AS"), vec![name(SUMMARY)]].concat();
        self.endings.entry(end - 1).or_default().extend(ending);
    }

    fn show_partitions(&mut self, at: usize) {
        let mut end = at + 3;
        while *self.token(end) == Token::Period {
            end += 2;
        }
        if matches!(self.token(at + 2), Token::Word(_)) {
            let table = Token::SingleQuotedString(
                (at + 2..end).map(|at| self.token(at).to_string()).collect(),
            );
            let call = vec![Token::LParen, table, Token::RParen];
            self.replace(
                at..end,
                [
                    words("SELECT"),
                    vec![Token::Mul],
                    words("FROM partitions"),
                    call,
                ]
                .concat(),
            );
        }
    }

    /// An option with a list of values is given once for each.
    fn copy_options(&mut self, to: usize) {
        let open = to + 2 + usize::from(self.is(to + 2, "with"));
        if *self.token(open) != Token::LParen {
            return;
        }
        let (mut at, mut pairs) = (open, vec![]);
        while let (Token::LParen | Token::Comma, Some(option)) = (self.token(at), self.word(at + 1))
        {
            let end = self.find(at + 2, |at| *self.token(at) == Token::Comma);
            let values = (at + 2..end).filter_map(|at| match self.token(at) {
                Token::LParen | Token::RParen | Token::Comma | Token::Eq => None,
                Token::SingleQuotedString(text) => Some(text.clone()),
                Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_lowercase()),
                other => Some(other.to_string()),
            });
            for value in values.chain((end == at + 2).then(|| "true".to_owned())) {
                let key = format!("{COPY_OPTION}{}", option.to_lowercase());
                pairs.push(Vec::from([key, value].map(Token::SingleQuotedString)));
            }
            at = end;
        }
        if *self.token(at) == Token::RParen {
            self.replace(
                to + 2..at,
                [
                    words("OPTIONS"),
                    vec![Token::LParen],
                    pairs.join(&Token::Comma),
                ]
                .concat(),
            );
        }
    }
}

fn words(text: &str) -> Vec<Token> {
    text.split(' ').map(Token::make_keyword).collect()
}

fn name(mark: &str) -> Token {
    Token::make_word(mark, Some('"'))
}
