//! A date or time in a path template, such as `%Y/%m/%d`, one directory level at a time.

use chrono::format::{Item, Numeric, Parsed, StrftimeItems, parse};
use chrono::{NaiveDate, NaiveDateTime, TimeDelta};

/// Year, month, day, hour, minute and second, as far as a path has told them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct DateFields {
    known: [Option<u16>; 6],
    /// Whether the levels so far have said NULL.
    pub(super) is_null: bool,
}

impl DateFields {
    pub(super) fn is_unknown(&self) -> bool {
        *self == Self::default()
    }

    /// The first moment that has these fields. Until the year is known, it is a leap year.
    pub(super) fn earliest(&self) -> Option<NaiveDateTime> {
        let [year, month, day, hour, minute, second] = self.known.map(|field| field.map(u32::from));
        let year = i32::try_from(year.unwrap_or(2000)).ok()?;
        let date = NaiveDate::from_ymd_opt(year, month.unwrap_or(1), day.unwrap_or(1))?;
        date.and_hms_opt(hour.unwrap_or(0), minute.unwrap_or(0), second.unwrap_or(0))
    }

    /// Every moment with these fields, in steps of the field `finest`, unless they are too many.
    pub(super) fn completions(&self, finest: usize) -> Option<Vec<NaiveDateTime>> {
        const MOST: i64 = 50_000;
        // The longest that each field lasts, in seconds.
        const SECONDS: [i64; 6] = [366 * 86_400, 31 * 86_400, 86_400, 3600, 60, 1];
        let known = self
            .known
            .iter()
            .take_while(|field| field.is_some())
            .count();
        let span = SECONDS[known.checked_sub(1)?];
        let step = SECONDS[finest.max(DAY)];
        let mut start = *self;
        start.known[known..].fill(None);
        let start = start.earliest()?;
        let moments = (0..span / step).map(|n| start + TimeDelta::seconds(n * step));
        let agrees = |moment: &NaiveDateTime| {
            let fields = fields_of(moment);
            let least = [0, 1, 1, 0, 0, 0];
            (0..6).all(|at| match self.known[at] {
                Some(value) => u32::from(value) == fields[at],
                None => at <= finest || fields[at] == least[at],
            })
        };
        (span / step <= MOST).then(|| moments.filter(agrees).collect())
    }
}

pub(super) const DAY: usize = 2;

/// The part of a pattern that lies on one level.
#[derive(Debug, Clone)]
pub(super) struct DatePiece {
    items: Vec<Item<'static>>,
    /// The fields that it spells, by their place in [`DateFields`].
    pub(super) fields: Vec<usize>,
}

impl DatePiece {
    /// `None` if `pattern` has anything but fixed text and those six numbers.
    pub(super) fn new(pattern: &str) -> Option<Self> {
        let items = StrftimeItems::new(pattern).parse_to_owned().ok()?;
        let mut fields = vec![];
        for item in &items {
            match item {
                Item::Numeric(number, _) => {
                    use Numeric::*;
                    let all = [Year, Month, Day, Hour, Minute, Second];
                    fields.push(all.iter().position(|field| field == number)?);
                }
                Item::Fixed(_) | Item::Error => return None,
                _ => {}
            }
        }
        (!fields.is_empty()).then_some(Self { items, fields })
    }

    pub(super) fn format(&self, moment: &NaiveDateTime) -> String {
        moment.format_with_items(self.items.iter()).to_string()
    }

    /// The length of its text, if that is always the same.
    pub(super) fn width(&self) -> Option<usize> {
        let [short, long] = [[2000, 1, 1, 1, 1, 1], [2000, 11, 11, 11, 11, 11]].map(|fields| {
            let fields = DateFields {
                known: fields.map(Some),
                is_null: false,
            };
            fields
                .earliest()
                .map(|moment| self.format(&moment).chars().count())
        });
        short.filter(|_| short == long)
    }

    /// `before` with the fields that `text` spells, if that is how this piece would spell them.
    pub(super) fn read(&self, text: &str, before: DateFields) -> Option<DateFields> {
        let mut parsed = Parsed::new();
        parse(&mut parsed, text, self.items.iter()).ok()?;
        let hour =
            (parsed.hour_div_12().zip(parsed.hour_mod_12())).map(|(half, hour)| half * 12 + hour);
        let year = parsed.year().and_then(|year| u32::try_from(year).ok());
        let values = [
            year,
            parsed.month(),
            parsed.day(),
            hour,
            parsed.minute(),
            parsed.second(),
        ];
        let mut fields = before;
        for at in &self.fields {
            fields.known[*at] = Some(u16::try_from(values[*at]?).ok()?);
        }
        (self.format(&fields.earliest()?) == text).then_some(fields)
    }
}

fn fields_of(moment: &NaiveDateTime) -> [u32; 6] {
    use chrono::{Datelike, Timelike};
    let year = moment.year().unsigned_abs();
    [
        year,
        moment.month(),
        moment.day(),
        moment.hour(),
        moment.minute(),
        moment.second(),
    ]
}
