//! The spelling of file and directory names.

use std::borrow::Cow;
use std::fmt::Write;

use object_store::ObjectMeta;
use object_store::path::Path;
use percent_encoding::percent_decode_str;

/// Hive's spelling of a NULL value.
pub(super) const DEFAULT_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// Whether two column names are equal without regard to case.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    a == b || a.to_lowercase() == b.to_lowercase()
}

/// The decoded key and the still encoded value of a `key=value` name.
pub(super) fn split(name: &str) -> Option<(Cow<'_, str>, &str)> {
    let (key, value) = name.split_once('=')?;
    Some((decode(key).filter(|key| !key.is_empty())?, value))
}

/// Undoes percent-encoding, once. `None` when the result is not UTF-8.
pub(super) fn decode(raw: &str) -> Option<Cow<'_, str>> {
    percent_decode_str(raw).decode_utf8().ok()
}

pub(super) fn directory_name(key: &str, value: Option<&str>) -> String {
    let key = encode(key, key.starts_with('.'));
    match value {
        None => format!("{key}={DEFAULT_PARTITION}"),
        Some(text) => {
            // Escaping the first letter keeps readers from taking these texts for NULL.
            let looks_null = text == DEFAULT_PARTITION || text.eq_ignore_ascii_case("null");
            format!("{key}={}", encode(text, looks_null))
        }
    }
}

/// Letters beyond ASCII stay as they are, because Hive and Spark decode each escape as one
/// character and would garble UTF-8.
fn encode(text: &str, escape_first: bool) -> String {
    let mut encoded = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let plain = c.is_ascii_alphanumeric() || "-_.".contains(c);
        if c.is_ascii() && (!plain || (at == 0 && escape_first)) {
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

/// The folders between `parent` and a data file, or `None` if `object` holds no table data.
pub(super) fn folders_of_data<'a>(
    parent: &Path,
    object: &'a ObjectMeta,
    extension: &str,
) -> Option<Vec<&'a str>> {
    let relative = object.location.as_ref().strip_prefix(parent.as_ref())?;
    let mut folders: Vec<_> = relative.split('/').filter(|s| !s.is_empty()).collect();
    let name = folders.pop()?;
    let is_data = object.size > 0
        && !name.starts_with(['.', '_'])
        && !name.ends_with("_$folder$")
        && name.ends_with(extension)
        && !folders.iter().any(|folder| is_hidden_folder(folder));
    is_data.then_some(folders)
}
