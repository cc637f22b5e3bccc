//! Guesses a name halfway between two others. A bad guess costs a request, and never a name.

use std::collections::BTreeSet;

/// More digits than a float can tell apart.
const DIGITS: usize = 12;

/// Reads names as fractions, whose digits are the characters that the first page has.
///
/// With the digits `0` to `9` after `id=`, the name `id=25` is 0.25, and `id=625` lies halfway from
/// there to the end.
#[derive(Debug)]
pub(super) struct Names {
    /// The folder, and the `key=` that its names share.
    stem: String,
    digits: Vec<u8>,
}

impl Names {
    pub(super) fn learn(folder: &str, seen: &[String]) -> Option<Self> {
        let name = seen.last()?.strip_prefix(folder)?;
        let stem = format!("{folder}{}", &name[..name.find('=').map_or(0, |at| at + 1)]);
        let characters = seen
            .iter()
            .filter_map(|name| name.strip_prefix(&stem))
            .flat_map(str::bytes);
        let digits = BTreeSet::from_iter(characters.filter(u8::is_ascii_alphanumeric));
        (digits.len() > 1).then(|| Self {
            stem,
            digits: digits.into_iter().collect(),
        })
    }

    /// Where `name` lies, from 0 to 1.
    pub(super) fn place(&self, name: &str) -> f64 {
        let Some(rest) = name.strip_prefix(&self.stem) else {
            return if name < self.stem.as_str() { 0.0 } else { 1.0 };
        };
        let digits = rest
            .bytes()
            .take(DIGITS)
            .map(|c| self.digits.partition_point(|digit| *digit < c));
        digits.rev().fold(0.0, |lower, digit| {
            (digit as f64 + lower) / self.digits.len() as f64
        })
    }

    /// The name at `place`. It has no slash after the stem, so no folder has keys on both sides of it.
    pub(super) fn at(&self, mut place: f64) -> String {
        let mut name = self.stem.clone();
        for _ in 0..DIGITS {
            place *= self.digits.len() as f64;
            name.push(self.digits[(place as usize).min(self.digits.len() - 1)].into());
            place = place.fract();
        }
        name
    }
}
