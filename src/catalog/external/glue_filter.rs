//! Turns the wanted values of partition keys into Glue's expressions.
//!
//! They only spare requests. The scan tests what comes back, so an expression may always ask for too much.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use datafusion::common::ScalarValue;

use super::terms::Column;
use crate::keys::Domain;
use crate::scan::PartitionFilter;

const LONGEST_EXPRESSION: usize = 2048;
/// Values that would take more requests than this are asked for by their range.
const MOST_EXPRESSIONS: usize = 64;
/// Each range takes a request of its own.
const MOST_RANGES: usize = 16;

/// Expressions that together cover every partition which `filter` may keep. An empty one asks for all.
pub(super) fn expressions(keys: &[Column], filter: &PartitionFilter) -> Vec<String> {
    let is_plain = |name: &str| name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_');
    let room = (LONGEST_EXPRESSION / keys.len().max(1)).saturating_sub(" AND ".len());
    let mut expressions = vec![String::new()];
    for key in keys.iter().filter(|key| is_plain(&key.name)) {
        // Glue has no test for the partition of NULL that works with every type.
        let Some(domain) = filter
            .domain(&key.name.to_lowercase())
            .filter(|domain| !domain.has_null)
        else {
            continue;
        };
        let fits = |all: &Vec<String>| {
            all.len() * expressions.len() <= MOST_EXPRESSIONS
                && all.iter().all(|one| one.len() <= room)
        };
        let of = |domain: &Domain| alternatives(&key.name, domain, room).filter(fits);
        if let Some(alternatives) = of(&domain).or_else(|| of(&domain.hull())) {
            let both = |a: &String, b: &String| {
                if a.is_empty() {
                    b.clone()
                } else {
                    format!("{a} AND {b}")
                }
            };
            expressions = expressions
                .iter()
                .flat_map(|a| alternatives.iter().map(move |b| both(a, b)))
                .collect();
        }
    }
    expressions
}

/// Conditions on the key `name`, of which a wanted value meets one.
fn alternatives(name: &str, domain: &Domain, room: usize) -> Option<Vec<String>> {
    let (mut lists, mut ranges) = (Vec::<String>::new(), vec![]);
    for interval in &domain.intervals {
        match interval {
            (Included(low), Included(high)) if low == high => {
                let value = literal(low)?;
                match lists
                    .last_mut()
                    .filter(|list| name.len() + list.len() + value.len() + " IN (,)".len() <= room)
                {
                    Some(list) => *list += &format!(",{value}"),
                    None => lists.push(value),
                }
            }
            (low, high) => {
                let ends = [compared(name, ">", low)?, compared(name, "<", high)?]
                    .into_iter()
                    .flatten();
                ranges.push(
                    Some(Vec::from_iter(ends).join(" AND ")).filter(|range| !range.is_empty())?,
                );
            }
        }
    }
    (ranges.len() <= MOST_RANGES).then(|| {
        lists
            .iter()
            .map(|list| format!("{name} IN ({list})"))
            .chain(ranges)
            .collect()
    })
}

fn compared(name: &str, operator: &str, end: &Bound<ScalarValue>) -> Option<Option<String>> {
    Some(match end {
        Unbounded => None,
        Included(value) => Some(format!("{name} {operator}= {}", literal(value)?)),
        Excluded(value) => Some(format!("{name} {operator} {}", literal(value)?)),
    })
}

/// `None` for a value that Glue might compare otherwise than we do, or that would need an escape.
fn literal(value: &ScalarValue) -> Option<String> {
    let (text, data_type) = (value.to_string(), value.data_type());
    let is_plain = !text.is_empty()
        && text
            .bytes()
            .all(|c| c.is_ascii_alphanumeric() || b"-_./:".contains(&c));
    match value {
        _ if data_type.is_integer() => Some(text),
        ScalarValue::Utf8(_) | ScalarValue::Date32(_) if is_plain => Some(format!("'{text}'")),
        _ => None,
    }
}
