//! Takes a template apart into levels, and each level into fixed text and placeholders.

use regex::Regex;

use crate::index::directories::layout::date_pattern::DatePiece;
use crate::index::directories::layout::name::{DEFAULT_PARTITION, is_hidden_folder};
use crate::names::same_name;

const MAX_LEVELS: usize = 64;
const MAX_PADDING: usize = 20;

#[derive(Debug)]
pub(super) struct Syntax {
    pub(super) levels: Vec<Level>,
    pub(super) placeholders: Vec<Placeholder>,
}

#[derive(Debug)]
pub(super) struct Placeholder {
    pub(super) name: String,
    pub(super) form: Form,
}

#[derive(Debug)]
pub(super) enum Form {
    Plain,
    /// With leading zeros, to this width.
    Padded(usize),
    /// A piece for each level that the date spans.
    Date(Vec<DatePiece>),
}

#[derive(Debug)]
pub(super) struct Level {
    pub(super) parts: Vec<Part>,
    /// Has a group for each part that is not fixed text.
    pattern: Regex,
}

#[derive(Debug)]
pub(super) enum Part {
    Text(String),
    /// A placeholder, and for a date, which of its pieces.
    Value {
        column: usize,
        piece: usize,
    },
    /// A placeholder that has stood before. Only a projection has any.
    Again {
        column: usize,
        piece: usize,
    },
}

impl Level {
    /// The text of each placeholder in `name`, after its column and piece.
    pub(super) fn split<'a>(&self, name: &'a str) -> Option<Vec<(usize, usize, &'a str)>> {
        let groups = self.pattern.captures(name)?;
        let texts = groups.iter().skip(1).flatten().map(|text| text.as_str());
        Some(
            self.values()
                .zip(texts)
                .map(|((column, piece), text)| (column, piece, text))
                .collect(),
        )
    }

    pub(super) fn values(&self) -> impl Iterator<Item = (usize, usize)> {
        self.parts.iter().filter_map(|part| match part {
            Part::Value { column, piece } => Some((*column, *piece)),
            Part::Text(_) | Part::Again { .. } => None,
        })
    }
}

impl Syntax {
    /// The error is the cause, as the end of a sentence. The values of a template that `is_projected` are known, and
    /// tell how to read a name that could otherwise be read in two ways.
    pub(super) fn parse(template: &str, is_projected: bool) -> Result<Self, String> {
        let mut levels = vec![vec![]];
        let mut placeholders: Vec<Placeholder> = vec![];
        let mut rest = template.trim_matches('/');
        while !rest.is_empty() {
            let mut parts = vec![];
            if let Some(inside) = rest.strip_prefix('{') {
                let (text, after) = inside.split_once('}').ok_or("a '{' is not closed")?;
                let placeholder = Placeholder::parse(text)?;
                let earlier = placeholders
                    .iter()
                    .position(|p| same_name(&p.name, &placeholder.name));
                if earlier.is_some() && !is_projected {
                    return Err(format!("it names '{}' twice", placeholder.name));
                }
                let pieces = match &placeholder.form {
                    Form::Date(pieces) => pieces.len(),
                    Form::Plain | Form::Padded(_) => 1,
                };
                let column = placeholders.len();
                parts.extend((0..pieces).map(|piece| match earlier {
                    Some(column) => Part::Again { column, piece },
                    None => Part::Value { column, piece },
                }));
                placeholders.extend(earlier.is_none().then_some(placeholder));
                rest = after;
            } else {
                let (text, after) = rest.split_at(rest.find('{').unwrap_or(rest.len()));
                if text.contains(['}', '*', '?']) {
                    return Err(format!(
                        "'{text}' is not fixed text. Write each value as {{name}}"
                    ));
                }
                parts.extend(text.split('/').map(|text| Part::Text(text.to_owned())));
                rest = after;
            }
            // Between two parts of one stretch stood a slash.
            let mut parts = parts.into_iter();
            levels
                .last_mut()
                .into_iter()
                .for_each(|level| level.extend(parts.next()));
            levels.extend(parts.map(|part| vec![part]));
            if levels.len().max(placeholders.len()) > MAX_LEVELS {
                return Err(format!(
                    "it has more than {MAX_LEVELS} levels or placeholders"
                ));
            }
        }
        let levels = levels
            .into_iter()
            .map(|parts| Self::level(parts, &placeholders, is_projected));
        Ok(Self {
            levels: levels.collect::<Result<_, _>>()?,
            placeholders,
        })
    }

    fn level(
        mut parts: Vec<Part>,
        placeholders: &[Placeholder],
        is_projected: bool,
    ) -> Result<Level, String> {
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        match parts.first() {
            None => return Err("one of its levels is empty".to_owned()),
            Some(Part::Text(text)) if is_hidden_folder(text) => {
                return Err(format!("'{text}' begins the name of a hidden folder"));
            }
            Some(_) => {}
        }
        let is_alone = parts
            .iter()
            .filter(|p| matches!(p, Part::Value { .. }))
            .count()
            == 1;
        let (mut pattern, mut free) = (String::new(), 0);
        for part in &parts {
            let width = match part {
                Part::Text(text) => {
                    pattern += &regex::escape(text);
                    continue;
                }
                Part::Value { column, piece } | Part::Again { column, piece } => {
                    match &placeholders[*column].form {
                        Form::Padded(width) if !is_alone => Some(*width),
                        Form::Plain | Form::Padded(_) => None,
                        Form::Date(pieces) => pieces[*piece].width(),
                    }
                }
            };
            free += usize::from(width.is_none());
            let count = width.map_or("+".to_owned(), |width| format!("{{{width}}}"));
            pattern += &format!("({DEFAULT_PARTITION}|.{count})");
        }
        if free > 1 && !is_projected {
            return Err(
                "a level has two placeholders of no fixed width, so a name could be read \
                        in two ways"
                    .to_owned(),
            );
        }
        let pattern = Regex::new(&format!("(?s)^{pattern}$")).map_err(|e| e.to_string())?;
        Ok(Level { parts, pattern })
    }
}

impl Placeholder {
    fn parse(text: &str) -> Result<Self, String> {
        let (name, form) = text.split_once(':').unwrap_or((text, ""));
        if name.is_empty() || name.contains(['{', '/']) {
            return Err(format!("'{{{text}}}' does not begin with a column's name"));
        }
        let width = form
            .strip_prefix('0')
            .and_then(|digits| digits.parse().ok());
        let form = match width.filter(|width| (1..=MAX_PADDING).contains(width)) {
            _ if form.is_empty() => Form::Plain,
            Some(width) => Form::Padded(width),
            None => Form::Date(date_pieces(form).ok_or_else(|| {
                format!(
                    "'{form}' is neither a padding such as 02, nor a date pattern. That has %Y, \
                     and then any of %m, %d, %H, %M and %S without a gap, once each"
                )
            })?),
        };
        Ok(Self {
            name: name.to_owned(),
            form,
        })
    }
}

fn date_pieces(pattern: &str) -> Option<Vec<DatePiece>> {
    let pieces: Vec<_> = pattern
        .split('/')
        .map(DatePiece::new)
        .collect::<Option<_>>()?;
    let mut fields: Vec<_> = pieces
        .iter()
        .flat_map(|piece| piece.fields.clone())
        .collect();
    fields.sort_unstable();
    fields.iter().copied().eq(0..fields.len()).then_some(pieces)
}
