//! The spelling of file and directory names.

use std::borrow::Cow;
use std::fmt::Write;

use object_store::path::Path;
use percent_encoding::percent_decode_str;

/// Hive's spelling of a NULL value.
pub(crate) const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// The last name in `path`. `Path::filename` sets up a substring search for each call, which took an
/// eighth of the time over a level of 200,000 directories.
pub(crate) fn last_name(path: &Path) -> &str {
    path.as_ref().rsplit('/').next().unwrap_or_default()
}

/// The decoded key and the still encoded value of a `key=value` name.
pub(crate) fn split(name: &str) -> Option<(Cow<'_, str>, &str)> {
    let (key, value) = name.split_once('=')?;
    Some((decode(key).filter(|key| !key.is_empty())?, value))
}

/// Undoes percent-encoding, once. `None` when the result is not UTF-8.
pub(super) fn decode(raw: &str) -> Option<Cow<'_, str>> {
    percent_decode_str(raw).decode_utf8().ok()
}

/// A value as part of a name. If it `starts_name`, it must not make that a hidden one.
pub(super) fn encode_value(value: Option<&str>, starts_name: bool) -> String {
    let Some(text) = value else {
        return DEFAULT_PARTITION.to_owned();
    };
    // Escaping the first letter keeps readers from taking these texts for NULL.
    let looks_null = text == DEFAULT_PARTITION || text.eq_ignore_ascii_case("null");
    encode(
        text,
        looks_null || (starts_name && text.starts_with(['.', '_'])),
    )
}

/// Escapes the characters that Hive does. Letters beyond ASCII stay as they are, because Hive and
/// Spark decode each escape as one character and would garble UTF-8.
pub(super) fn encode(text: &str, escape_first: bool) -> String {
    let mut encoded = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let is_special = c.is_ascii_control() || r##""#%'*/:=?\[]^{"##.contains(c);
        if is_special || (at == 0 && escape_first) {
            let _ = write!(encoded, "%{:02X}", c as u8);
        } else {
            encoded.push(c);
        }
    }
    encoded
}

pub(super) fn is_hidden_folder(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

pub(crate) fn is_hidden_file(name: &str) -> bool {
    name.starts_with(['.', '_']) || name.ends_with("_$folder$")
}

/// Whether a file is an upload in progress, a backup, or a note to people.
pub(super) fn is_beside_the_data(name: &str) -> bool {
    const ENDINGS: [&str; 19] = [
        "._copying_",
        ".inprogress",
        ".tmp",
        ".temp",
        ".part",
        ".partial",
        ".filepart",
        ".crdownload",
        ".download",
        ".bak",
        ".backup",
        ".old",
        ".orig",
        ".swp",
        "~",
        ".crc",
        ".md",
        "thumbs.db",
        "desktop.ini",
    ];
    let ends_with = |ending: &&str| {
        let start = name.len().checked_sub(ending.len());
        start.is_some_and(|at| name.as_bytes()[at..].eq_ignore_ascii_case(ending.as_bytes()))
    };
    let is_readme = ["readme", "readme.txt", "readme.rst"]
        .iter()
        .any(|n| name.eq_ignore_ascii_case(n));
    is_readme || ENDINGS.iter().any(ends_with)
}
