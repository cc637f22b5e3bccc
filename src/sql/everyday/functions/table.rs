//! The table of functions, which is the manual's page.
//!
//! A row has one or more calls, and then either the SQL that they stand for or the words of an error:
//!
//! ```text
//! | `lcase(s)` | `lower(s)` |
//! | `typeof(x)` | Engines name types differently. Use `arrow_typeof(x)` |
//! ```

use std::collections::HashMap;
use std::sync::LazyLock;

const PAGE: &str = include_str!("../../../../docs/functions.md");

/// The rows below this heading apply though DataFusion has a function of the name.
const FURTHER_FORMS: &str = "## Further forms";

pub(super) struct Row {
    pub(super) call: &'static str,
    /// The SQL, or the error.
    pub(super) meaning: Result<&'static str, &'static str>,
    pub(super) is_further_form: bool,
}

static ROWS: LazyLock<HashMap<&str, Vec<Row>>> = LazyLock::new(|| {
    let (mut rows, mut is_further_form) = (HashMap::<_, Vec<_>>::new(), false);
    for line in PAGE.lines() {
        is_further_form |= line.starts_with(FURTHER_FORMS);
        let cells = line
            .strip_prefix("| `")
            .and_then(|row| row.strip_suffix(" |")?.split_once("` | "));
        let Some((calls, meaning)) = cells else {
            continue;
        };
        let meaning = meaning
            .strip_prefix('`')
            .and_then(|sql| sql.strip_suffix('`'))
            .ok_or(meaning);
        for call in calls.split("`, `") {
            let name = call.split('(').next().unwrap_or(call);
            rows.entry(name).or_default().push(Row {
                call,
                meaning,
                is_further_form,
            });
        }
    }
    rows
});

/// In the order in which they are tried.
pub(super) fn rows_of(name: &str) -> &'static [Row] {
    ROWS.get(name).map_or(&[], Vec::as_slice)
}

pub(in crate::sql) fn names_of_functions() -> impl Iterator<Item = &'static str> {
    ROWS.keys().copied()
}
