//! Takes Rust's structures out of DataFusion's messages.
//!
//! ```text
//! Unsupported ast node in sqltorel: Collate { expr: Identifier(Ident { …, span: Span(Location(1,8)..
//! COLLATE is not supported at Line: 1, Column: 8
//! ```

use std::sync::LazyLock;

use regex::{Captures, Regex};

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

pub(crate) fn in_plain_words(message: &str) -> String {
    static PARSER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?:ParserError|TokenizerError)\((".*")\)"#));
    static SUBQUERY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"Physical plan does not support logical expression (OuterReferenceColumn|ScalarSubquery|Exists|InSubquery|SetComparison)\b.*",
        )
    });
    // Neither a rule's name, nor why each signature was passed over, is of use to a reader.
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?m)^(type_coercion|join_subqueries|correct_typed_plan|Optimizer rule '\w+' failed)\ncaused by\n|While expanding wildcard, |Function '\w+' failed to match any signature, errors: .*\. (No function)",
        )
    });
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"Word\(Word \{ value: "(.*?)", .*?\}\)"#));
    // A structure runs to the last bracket of its line.
    static STRUCTURE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(Unsupported ast node (?:in sqltorel: )?)?\b([A-Z]\w+)(?:\(\[?(?:[A-Z]\w+\(\[?)*[A-Z]\w+)? \{ [a-z_]+: .*[})](?: in create_relation)?",
        )
    });
    static PLACE: LazyLock<Regex> = LazyLock::new(|| pattern(r"Location\(([1-9]\d*), ?(\d+)\)"));
    static CAPITAL: LazyLock<Regex> = LazyLock::new(|| pattern(r"([a-z])([A-Z])"));

    let message = PARSER.replace(message, |found: &Captures| {
        serde_json::from_str(&found[1]).unwrap_or_else(|_| found[1].to_owned())
    });
    let message = SUBQUERY.replace(
        &message,
        "A subquery of that form is not supported in that place. Write it as a join",
    );
    let message = NOISE.replace_all(&message, "$2");
    let message = WORD.replace_all(&message, "$1");
    let message = STRUCTURE.replace_all(&message, |found: &Captures| {
        let words = CAPITAL.replace_all(&found[2], "$1 $2").to_uppercase();
        let place = PLACE
            .captures(&found[0])
            .map(|at| format!(" at Line: {}, Column: {}", &at[1], &at[2]));
        let verdict = found.get(1).map_or("", |_| " is not supported");
        format!("{words}{verdict}{}", place.unwrap_or_default())
    });
    message.into_owned()
}
