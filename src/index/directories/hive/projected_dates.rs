//! The dates of a partition projection, such as every day from `2020/01/01` to `NOW-1DAY`.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, Months, NaiveDate, NaiveDateTime, TimeDelta};

#[derive(Debug)]
pub(super) struct ProjectedDates {
    /// The format, in the spelling of a path template.
    pub(super) pattern: String,
    range: [End; 2],
    step: Option<Span>,
}

#[derive(Debug, Clone, Copy)]
enum End {
    At(NaiveDateTime),
    FromNow(Span),
}

#[derive(Debug, Clone, Copy)]
enum Span {
    Months(i64),
    Seconds(i64),
}

impl Span {
    fn of(count: i64, unit: &str) -> Option<Self> {
        Some(match unit.trim().to_uppercase().trim_end_matches('S') {
            "YEAR" => Self::Months(count * 12),
            "MONTH" => Self::Months(count),
            "WEEK" => Self::Seconds(count * 7 * 86_400),
            "DAY" => Self::Seconds(count * 86_400),
            "HOUR" => Self::Seconds(count * 3600),
            "MINUTE" => Self::Seconds(count * 60),
            "SECOND" => Self::Seconds(count),
            _ => return None,
        })
    }

    fn after(self, start: NaiveDateTime) -> Option<NaiveDateTime> {
        match self {
            Self::Months(count @ ..0) => {
                start.checked_sub_months(Months::new((-count).try_into().ok()?))
            }
            Self::Months(count) => start.checked_add_months(Months::new(count.try_into().ok()?)),
            Self::Seconds(count) => start.checked_add_signed(TimeDelta::try_seconds(count)?),
        }
    }
}

impl ProjectedDates {
    /// `format` is one of Java's.
    pub(super) fn parse(
        format: &str,
        range: [&str; 2],
        count: Option<u32>,
        unit: Option<&str>,
    ) -> Option<Self> {
        let pattern = pattern_of(format)?;
        let finest = || {
            if pattern.contains("%d") {
                "DAY"
            } else {
                "MONTH"
            }
        };
        let step = match (count, unit) {
            (None | Some(1), None) => None,
            (count, unit) => Some(Span::of(
                count.unwrap_or(1).into(),
                unit.unwrap_or_else(finest),
            )?),
        };
        let mut dates = Self {
            pattern,
            range: [End::FromNow(Span::Seconds(0)); 2],
            step,
        };
        dates.range = [dates.end(range[0])?, dates.end(range[1])?];
        Some(dates)
    }

    fn end(&self, text: &str) -> Option<End> {
        let relative = text.replace(' ', "").to_uppercase();
        match relative.strip_prefix("NOW") {
            None => self.read(text).map(End::At),
            Some("") => Some(End::FromNow(Span::Seconds(0))),
            Some(offset) => {
                let (count, unit) = offset.split_at(offset.find(char::is_alphabetic)?);
                Span::of(count.parse::<i32>().ok()?.into(), unit).map(End::FromNow)
            }
        }
    }

    /// The first moment that `text` stands for.
    pub(super) fn read(&self, text: &str) -> Option<NaiveDateTime> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, StrftimeItems::new(&self.pattern)).ok()?;
        let day = NaiveDate::from_ymd_opt(
            parsed.year()?,
            parsed.month().unwrap_or(1),
            parsed.day().unwrap_or(1),
        )?;
        let hour = parsed.hour_div_12().unwrap_or(0) * 12 + parsed.hour_mod_12().unwrap_or(0);
        day.and_hms_opt(
            hour,
            parsed.minute().unwrap_or(0),
            parsed.second().unwrap_or(0),
        )
    }

    pub(super) fn admit(&self, moment: NaiveDateTime, now: NaiveDateTime) -> bool {
        let resolve = |end| match end {
            End::At(moment) => Some(moment),
            End::FromNow(span) => self.read(&span.after(now)?.format(&self.pattern).to_string()),
        };
        let [Some(first), Some(last)] = self.range.map(resolve) else {
            return true;
        };
        let months = i64::from(moment.year() - first.year()) * 12 + i64::from(moment.month())
            - i64::from(first.month());
        // A step that is finer than the format reaches a name if it lands anywhere within that name's time.
        let is_on_a_step = |step| {
            let reached = match step {
                Span::Months(step) => Span::Months((months + step - 1) / step * step),
                Span::Seconds(step) => {
                    Span::Seconds(((moment - first).num_seconds() + step - 1) / step * step)
                }
            };
            reached
                .after(first)
                .and_then(|reached| self.read(&reached.format(&self.pattern).to_string()))
                == Some(moment)
        };
        (first..=last).contains(&moment) && self.step.is_none_or(is_on_a_step)
    }
}

/// `%Y/%m/%dT%H` for `yyyy/MM/dd'T'HH`.
fn pattern_of(format: &str) -> Option<String> {
    let mut pattern = String::new();
    for (at, part) in format.split('\'').enumerate() {
        let characters = Vec::from_iter(part.chars());
        for run in characters.chunk_by(|a, b| a == b).map(String::from_iter) {
            pattern += match run.as_str() {
                _ if run.starts_with('%') => return None,
                _ if at % 2 == 1 || !run.starts_with(char::is_alphabetic) => &run,
                "yyyy" | "uuuu" => "%Y",
                "MM" => "%m",
                "M" => "%-m",
                "dd" => "%d",
                "d" => "%-d",
                "HH" => "%H",
                "H" => "%-H",
                "mm" => "%M",
                "ss" => "%S",
                _ => return None,
            };
        }
    }
    Some(pattern)
}
