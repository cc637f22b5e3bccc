//! Keeps a statement's secrets out of the error that refuses it.

use std::sync::LazyLock;

use datafusion::common::DataFusionError;
use regex::Regex;

use crate::error::{ErrorKind, Retold, error_message};

/// A value after a telling word, as in `SECRET 'x'`, `'aws.secret_access_key' = 'x'` or `password=x`, and a URL's password.
static SECRETS: LazyLock<Regex> = LazyLock::new(|| {
    let word = r"(?:secret|passw|token|credential|access_key|account_key|private_key|key_id|connection_string|sas)[\w.]*";
    let pattern = format!(
        r#"(?i){word}(?:['"]?[\s=:]+(?:to\s+)?(?:'([^']{{4,}})'|"([^"]{{4,}})")|=([^\s'"&;,)]{{4,}}))|://[^/\s:@]*:([^/\s]+)@"#
    );
    Regex::new(&pattern).expect("the pattern is valid")
});

/// An `error` in parsing or planning the `sql`, without its secrets.
pub(super) fn without_secrets(error: DataFusionError, sql: &str) -> DataFusionError {
    // DataFusion quotes the whole of a statement that it does not know.
    if let DataFusionError::NotImplemented(text) = error.find_root()
        && let Some(statement) = text.strip_prefix("Unsupported SQL statement: ")
    {
        let words = statement
            .split(' ')
            .take_while(|word| word.chars().all(|c| c.is_ascii_uppercase()));
        return DataFusionError::NotImplemented(format!(
            "{} is not supported",
            Vec::from_iter(words.take(4)).join(" ")
        ));
    }
    let text = error_message(&error);
    let secrets = SECRETS
        .captures_iter(sql)
        .filter_map(|found| found.iter().skip(1).flatten().next());
    let clean = secrets.fold(text.clone(), |text, secret| {
        text.replace(secret.as_str(), "***")
    });
    match (clean == text, ErrorKind::of(&error)) {
        (true, _) => error,
        (false, Some(kind)) => kind.instead(
            "***",
            DataFusionError::External(Box::new(Retold::of(&error, clean))),
        ),
        (false, None) => DataFusionError::External(Box::new(Retold::of(&error, clean))),
    }
}
