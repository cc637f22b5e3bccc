//! Other engines' formats, in the letters of `chrono` and of `printf`. A letter that has no sure match is an error.

use datafusion::common::{Result, plan_err};

/// Replaces each `%` and its letter by what `translate` gives.
fn each_letter(
    format: &str,
    translate: impl Fn(&str) -> Option<&'static str>,
    same: &str,
) -> Result<String> {
    let (mut translated, mut letters) = (String::new(), format.chars());
    while let Some(letter) = letters.next() {
        if letter != '%' {
            translated.push(letter);
            continue;
        }
        let mut code = String::from_iter(letters.next());
        if code == "-" {
            code.extend(letters.next());
        }
        match translate(&code) {
            Some(other) => translated += other,
            None if same.split(' ').any(|known| known == code) => translated += &format!("%{code}"),
            None => return plan_err!("The format '{format}' has %{code}, which is not supported"),
        }
    }
    Ok(translated)
}

pub(super) fn from_duckdb(format: &str) -> Result<String> {
    let translate = |code: &str| {
        Some(match code {
            "c" => "%Y-%m-%d %H:%M:%S",
            "x" => "%Y-%m-%d",
            "X" => "%H:%M:%S",
            "g" => "%3f",
            "f" => "%6f",
            "n" => "%9f",
            _ => return None,
        })
    };
    each_letter(
        format,
        translate,
        "% a A b B d -d F G h H -H I -I j -j m -m M -M p S -S T u U V w W y -y Y z",
    )
}

pub(super) fn from_mysql(format: &str) -> Result<String> {
    let translate = |code: &str| {
        Some(match code {
            "c" => "%-m",
            "e" => "%-d",
            "f" => "%6f",
            "h" => "%I",
            "i" => "%M",
            "k" => "%-H",
            "l" => "%-I",
            "M" => "%B",
            "s" => "%S",
            "v" => "%V",
            "W" => "%A",
            "x" => "%G",
            _ => return None,
        })
    };
    each_letter(format, translate, "% a b d H I j m p r S T y Y")
}

/// The patterns of Spark and of Athena's `format_datetime`, such as `yyyy-MM-dd'T'HH`.
pub(super) fn from_java(format: &str) -> Result<String> {
    let mut translated = String::new();
    for (number, part) in format.split('\'').enumerate() {
        if number % 2 == 1 {
            translated += if part.is_empty() { "'" } else { part };
            continue;
        }
        for run in Vec::from_iter(part.chars()).chunk_by(|a, b| a == b) {
            let run = String::from_iter(run);
            translated += match &*run {
                "yyyy" | "y" => "%Y",
                "yy" => "%y",
                "MMMM" => "%B",
                "MMM" => "%b",
                "MM" => "%m",
                "M" => "%-m",
                "dd" => "%d",
                "d" => "%-d",
                "DDD" => "%j",
                "D" => "%-j",
                "EEEE" => "%A",
                "EEE" | "EE" | "E" => "%a",
                "HH" => "%H",
                "H" => "%-H",
                "hh" => "%I",
                "h" => "%-I",
                "mm" => "%M",
                "m" => "%-M",
                "ss" => "%S",
                "s" => "%-S",
                "SSS" => "%3f",
                "SSSSSS" => "%6f",
                "a" => "%p",
                "Z" | "xx" => "%z",
                "xxx" => "%:z",
                _ if run.contains(|letter: char| letter.is_ascii_alphabetic()) => {
                    return plan_err!(
                        "The format '{format}' has {run}, which is not supported. Write a format such as 'yyyy-MM-dd HH:mm:ss' or '%Y-%m-%d %H:%M:%S'"
                    );
                }
                other => other,
            };
        }
    }
    Ok(translated)
}

/// DuckDB's `format` has `{}` and `{:.2f}` where Athena's has `%s` and `%.2f`.
pub(super) fn from_braces(format: &str) -> Result<String> {
    let mut parts = format.split('{');
    let mut translated = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let is_simple = |code: &str| {
            code.ends_with(['d', 'f'])
                && code[..code.len() - 1]
                    .chars()
                    .all(|sign| sign.is_ascii_digit() || sign == '.')
        };
        match part.split_once('}') {
            Some(("", rest)) => translated += &format!("%s{rest}"),
            Some((code, rest))
                if let Some(code) = code.strip_prefix(':').filter(|code| is_simple(code)) =>
            {
                translated += &format!("%{code}{rest}")
            }
            _ => {
                return plan_err!(
                    "The format '{format}' is not supported. Use printf, with %s and %.2f"
                );
            }
        }
    }
    Ok(translated)
}
