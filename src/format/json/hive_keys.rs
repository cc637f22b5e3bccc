//! Which column a key belongs to, by the properties of Hive's SerDes for JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;

#[derive(Debug, PartialEq)]
pub(crate) struct HiveKeys {
    /// The column for each key that a `mapping.` property names.
    columns: BTreeMap<String, String>,
    ignores_case: bool,
    replaces_dots: bool,
}

impl HiveKeys {
    /// Each of the `mappings` is a column and its key.
    #[cfg(feature = "catalogs")]
    pub(crate) fn new<'a>(
        mappings: impl Iterator<Item = (&'a str, &'a str)>,
        ignores_case: bool,
        replaces_dots: bool,
    ) -> Self {
        let fold = |key: &str| {
            if ignores_case {
                key.to_lowercase()
            } else {
                key.to_owned()
            }
        };
        let columns = mappings
            .map(|(column, key)| (fold(key), column.to_lowercase()))
            .collect();
        Self {
            columns,
            ignores_case,
            replaces_dots,
        }
    }

    /// The name that `key` stands for. It is empty if its namesake takes its values from another key.
    pub(super) fn name_of<'a>(&'a self, key: &'a str) -> Cow<'a, str> {
        let key = match self.ignores_case && key.chars().any(char::is_uppercase) {
            true => Cow::Owned(key.to_lowercase()),
            false => Cow::Borrowed(key),
        };
        match self.columns.get(&*key) {
            Some(column) => column.into(),
            None if self.columns.values().any(|column| *column == key) => "".into(),
            None if self.replaces_dots => key.replace('.', "_").into(),
            None => key,
        }
    }
}
