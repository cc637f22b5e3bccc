//! Which column a key belongs to, by the properties of Hive's SerDes for JSON.

use std::borrow::Cow;
use std::collections::BTreeMap;

#[derive(Debug, PartialEq)]
pub(crate) struct HiveKeys {
    /// The column for each key that a `mapping.` property names.
    columns: BTreeMap<String, String>,
    ignores_case: bool,
    replaces_dots: bool,
    /// Whether a line that is no record is a row of NULLs.
    pub(crate) ignores_malformed: bool,
}

impl HiveKeys {
    /// Each of the `mappings` is a column and its key. `None` if two have the same key.
    #[cfg(feature = "catalogs")]
    pub(crate) fn new(
        mappings: &[(&str, &str)],
        ignores_case: bool,
        replaces_dots: bool,
    ) -> Option<Self> {
        let fold = |key: &str| {
            if ignores_case {
                key.to_lowercase()
            } else {
                key.to_owned()
            }
        };
        let columns = BTreeMap::from_iter(
            mappings
                .iter()
                .map(|(column, key)| (fold(key), column.to_lowercase())),
        );
        (columns.len() == mappings.len()).then_some(Self {
            columns,
            ignores_case,
            replaces_dots,
            ignores_malformed: false,
        })
    }

    /// The name that `key` stands for, in a struct that `has` certain members. It is empty if the key's namesake
    /// takes its values from another key.
    pub(super) fn name_of<'a>(
        &'a self,
        key: &'a str,
        has: impl Fn(&str) -> bool,
    ) -> Result<Cow<'a, str>, String> {
        let key = match self.ignores_case && key.chars().any(char::is_uppercase) {
            true => Cow::Owned(key.to_lowercase()),
            false => Cow::Borrowed(key),
        };
        let is_mapped_away = self.columns.values().any(|column| *column == key);
        Ok(match self.columns.get(&*key).filter(|column| has(column)) {
            Some(column) if has(&key) && !is_mapped_away => {
                return Err(format!(
                    "'mapping.{column}' would have the key '{key}' fill two columns"
                ));
            }
            Some(column) => column.into(),
            None if is_mapped_away => "".into(),
            None if self.replaces_dots => key.replace('.', "_").into(),
            None => key,
        })
    }
}
