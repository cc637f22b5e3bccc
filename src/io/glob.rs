//! A pattern in a table's location, matched one directory level at a time.

use std::ops::Range;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use glob::Pattern;

const MAX_SEGMENTS: usize = 60;
/// The most names that the braces of one segment may stand for.
const MAX_CHOICES: usize = 10_000;

/// The part of a location from its first wildcard on. A folder that matches is read whole.
#[derive(Debug, Clone)]
pub(crate) struct Glob {
    pub(super) text: String,
    segments: Vec<Segment>,
}

#[derive(Debug, Clone)]
enum Segment {
    /// One pattern for each choice of `{a,b}`.
    Name(Vec<Pattern>),
    /// `**`.
    AnyLevels,
    /// DataFusion lets `*.parquet` alone pass through `key=value` directories.
    KeyValueLevels,
}

/// The segments that the next name may match, as bits. The bit past the last means "matched".
type States = u64;

impl Glob {
    pub(super) fn parse(text: &str) -> Result<Self> {
        if braces(text).any(|list| text[list].contains('/')) {
            return plan_err!(
                "The pattern {text} has a '/' inside braces. Give each level its own braces"
            );
        }
        let names: Vec<_> = text.split('/').filter(|name| !name.is_empty()).collect();
        if names.len() > MAX_SEGMENTS {
            return plan_err!("The pattern {text} has more than {MAX_SEGMENTS} levels");
        }
        let mut segments = vec![];
        if matches!(names[..], [only] if !only.contains('=') && only != "**") {
            segments.push(Segment::KeyValueLevels);
        }
        for name in names {
            let glob: Result<_, _> = choices(name)?
                .iter()
                .map(|choice| Pattern::new(choice))
                .collect();
            let glob =
                glob.map_err(|e| plan_datafusion_err!("The pattern {text} is invalid: {e}"))?;
            segments.push(match name {
                "**" => Segment::AnyLevels,
                _ => Segment::Name(glob),
            });
        }
        Ok(Self {
            text: text.to_owned(),
            segments,
        })
    }

    /// Whether the pattern is `*.parquet` or `**/*.parquet`, which name no level.
    fn is_for_file_names(&self) -> bool {
        matches!(
            self.segments[..],
            [
                Segment::KeyValueLevels | Segment::AnyLevels,
                Segment::Name(_)
            ]
        )
    }

    pub(crate) fn spans_any_depth(&self) -> bool {
        self.segments
            .iter()
            .any(|segment| matches!(segment, Segment::AnyLevels))
    }

    /// Whether the pattern ends like `*.tmp`, which chooses files as `dpp.file_extension` does.
    pub(crate) fn spells_ending(&self) -> bool {
        let last = self.last_segment();
        let fixed = last.rsplit(['*', '?', ']', '}']).next().unwrap_or_default();
        fixed.contains('.') && !last.contains('=')
    }

    /// Whether the pattern asks for names that are otherwise hidden, as `_*.csv` does.
    pub(crate) fn spells_hidden_name(&self) -> bool {
        self.last_segment().starts_with(['.', '_']) && !self.last_segment().contains('=')
    }

    fn last_segment(&self) -> &str {
        self.text
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .unwrap_or_default()
    }

    /// How many folders along the path `names` can hold a match, counting the root. With the glob
    /// `a/*/x.csv` that is 3 for `a/b/c` (the root, `a` and `a/b`), and 1 for `z/b`.
    pub(crate) fn reach<'a>(&self, names: impl Iterator<Item = &'a str>) -> usize {
        let states = names.scan(self.with_skips(1), |states, name| {
            *states = self.step(*states, name);
            Some(*states)
        });
        1 + states.take_while(|states| *states != 0).count()
    }

    /// Whether the file or folder at these `names` matches, or lies in a folder that does.
    pub(crate) fn matches<'a>(&self, names: impl Iterator<Item = &'a str>) -> bool {
        self.states(names) >> self.segments.len() != 0
    }

    pub(crate) fn may_match_below<'a>(&self, names: impl Iterator<Item = &'a str>) -> bool {
        self.states(names) != 0
    }

    /// Whether a segment of its own stands for the names at `depth`.
    pub(crate) fn has_level(&self, depth: usize) -> bool {
        let is_for_files = self.is_for_file_names() && !self.chooses_from(0);
        !is_for_files && depth < self.fixed_segments().count()
    }

    /// Whether the pattern rules out some folders at `depth` or below, before any `**`.
    pub(crate) fn chooses_from(&self, depth: usize) -> bool {
        let last = self.last_segment();
        let count = self
            .segments
            .iter()
            .filter(|s| !matches!(s, Segment::KeyValueLevels))
            .count();
        let mut segments = self.fixed_segments().enumerate().skip(depth);
        segments.any(|(at, text)| {
            let is_for_files = at + 1 == count && last.contains('.') && !last.contains('=');
            text != "*" && !is_for_files
        })
    }

    fn fixed_segments(&self) -> impl Iterator<Item = &str> {
        let names = self.text.split('/').filter(|name| !name.is_empty());
        names.take_while(|name| *name != "**")
    }

    fn states<'a>(&self, names: impl Iterator<Item = &'a str>) -> States {
        names.fold(self.with_skips(1), |states, name| self.step(states, name))
    }

    fn step(&self, states: States, name: &str) -> States {
        let mut next = states & (1 << self.segments.len());
        for (at, segment) in self.segments.iter().enumerate() {
            let step = match segment {
                _ if states & (1 << at) == 0 => None,
                Segment::Name(choices) => choices.iter().any(|p| p.matches(name)).then_some(1),
                Segment::AnyLevels => Some(0),
                Segment::KeyValueLevels => name.contains('=').then_some(0),
            };
            next |= step.map_or(0, |step| 1 << (at + step));
        }
        self.with_skips(next)
    }

    /// Adds the states that are reached without consuming a name, since `**` may match no folder at
    /// all.
    fn with_skips(&self, mut states: States) -> States {
        for (at, segment) in self.segments.iter().enumerate() {
            if states & (1 << at) != 0 && !matches!(segment, Segment::Name(_)) {
                states |= 1 << (at + 1);
            }
        }
        states
    }
}

/// The place of the first `*`, `?` or `{a,b}` in `text`, or of a `[` if `brackets_count`.
pub(super) fn first_wildcard(text: &str, brackets_count: bool) -> Option<usize> {
    let single = text.find(|c| c == '*' || c == '?' || (c == '[' && brackets_count));
    single
        .into_iter()
        .chain(braces(text).map(|list| list.start))
        .min()
}

/// Each innermost `{a,b}` in `text`. Braces without a comma are part of a name.
fn braces(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices('{').filter_map(|(start, _)| {
        let length = text[start + 1..].find(['{', '}'])?;
        let list = start..start + length + 2;
        (text[list.clone()].ends_with('}') && text[list.clone()].contains(',')).then_some(list)
    })
}

/// `["m=1*", "m=2*"]` for `m={1,2}*`.
fn choices(name: &str) -> Result<Vec<String>> {
    let (mut waiting, mut finished) = (vec![name.to_owned()], vec![]);
    while let Some(text) = waiting.pop() {
        let Some(list) = braces(&text).next() else {
            finished.push(text);
            continue;
        };
        let (before, after) = (&text[..list.start], &text[list.end..]);
        let items = text[list.start + 1..list.end - 1].split(',');
        waiting.extend(items.map(|item| [before, item, after].concat()));
        if waiting.len() + finished.len() > MAX_CHOICES {
            return plan_err!("The pattern {name} stands for more than {MAX_CHOICES} names");
        }
    }
    Ok(finished)
}
