//! Athena's partition projection, as a path template that admits only the projected values.
//!
//! ```text
//! storage.location.template = s3://lake/logs/${day}/${hour}
//! projection.day.format = yyyy/MM/dd      projection.hour.digits = 2
//!
//! {day:%Y/%m/%d}/{hour:02} below s3://lake/logs
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{NaiveDateTime, Utc};
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::{Result, ScalarValue, not_impl_datafusion_err, not_impl_err};

use super::projected_dates::ProjectedDates;
use super::table::{HiveTable, take_sample};
use crate::index::common::FileIndex;
use crate::index::directories::layout::{
    FileChoice, Grammar, Layout, Misfit, PartitionColumn, Position, Template,
};
use crate::names::same_name;

pub(crate) async fn open_projected(
    table: HiveTable,
    properties: &BTreeMap<String, String>,
    session: &dyn Session,
) -> Result<Arc<dyn FileIndex>> {
    let keys = table.partition_columns()?;
    let (location, mut levels) = match properties.get("storage.location.template") {
        Some(whole) => {
            let fixed = whole
                .find("${")
                .and_then(|first| whole[..first].rfind('/'))
                .unwrap_or(0);
            if whole[..fixed].ends_with(":/") {
                return not_impl_err!(
                    "A 'storage.location.template' with a variable in its bucket"
                );
            }
            (
                table.location.also_at(&whole[..fixed])?,
                whole[fixed..].to_owned(),
            )
        }
        None => (
            table.location.clone(),
            keys.iter()
                .map(|key| format!("/{0}=${{{0}}}", key.name))
                .collect(),
        ),
    };
    let mut projected = vec![];
    for key in keys {
        let (form, values) = Values::of(&key, properties)?;
        let variable = format!("${{{}}}", key.name);
        let places = Vec::from_iter(
            levels
                .to_ascii_lowercase()
                .rmatch_indices(&variable)
                .map(|(at, _)| at),
        );
        if places.is_empty() {
            return not_impl_err!("A 'storage.location.template' without {variable}");
        }
        for at in places {
            levels.replace_range(at..at + variable.len(), &format!("{{{}{form}}}", key.name));
        }
        projected.push((key, values));
    }
    let template = Template::parse_projected(&levels)?;
    let in_order = template.columns().iter().map(|column| {
        let at = projected
            .iter()
            .position(|(key, _)| same_name(&key.name, &column.name));
        let at = at.ok_or_else(|| {
            not_impl_datafusion_err!(
                "A projection of '{}', which is no partition key",
                column.name
            )
        })?;
        Ok(projected.swap_remove(at))
    });
    let (columns, values) = in_order.collect::<Result<(Vec<_>, _)>>()?;
    let layout = Layout {
        location,
        grammar: Arc::new(Projection {
            template: template.with_columns(columns)?,
            values,
        }),
        choice: FileChoice {
            skip_stray_files: true,
            ..FileChoice::default()
        },
    };
    let found = take_sample(&layout, session).await?;
    table.into_directories(layout, &found, session).await
}

/// Whether a template reads `value` from a folder of that very name, as Athena does.
fn is_plain(value: &str) -> bool {
    !value.contains(['%', '/']) && !value.starts_with(['.', '_'])
}

/// The form of placeholder that spells all these `values` of `column`, if one does.
fn spelling_of(values: &[String], column: &PartitionColumn) -> Option<String> {
    let all = |spell: &dyn Fn(ScalarValue) -> String| {
        values
            .iter()
            .map(|v| v.trim())
            .all(|v| column.registered_value(v).map(spell).as_deref() == Some(v))
    };
    let width = values.first()?.trim().len();
    match column.data_type.is_integer() || column.data_type == DataType::Date32 {
        true if all(&|value| value.to_string()) => Some(String::new()),
        true => {
            all(&|value| format!("{:0>width$}", value.to_string())).then(|| format!(":0{width}"))
        }
        false => Some(String::new()),
    }
}

/// The values that one key is projected to.
#[derive(Debug)]
enum Values {
    Listed(Vec<String>),
    Integers {
        first: i128,
        last: i128,
        step: i128,
        digits: usize,
    },
    Dates(ProjectedDates),
    Any,
}

impl Values {
    /// Also returns what follows the key's name in its placeholder.
    fn of(
        column: &PartitionColumn,
        properties: &BTreeMap<String, String>,
    ) -> Result<(String, Self)> {
        let key = &column.name;
        let get = |name: &str| {
            let name = format!("projection.{key}.{name}");
            properties
                .iter()
                .find(|(known, _)| same_name(known, &name))
                .map(|(_, value)| value.trim())
        };
        let parse = || {
            let range = || {
                get("range")?
                    .split_once(',')
                    .map(|(first, last)| [first.trim(), last.trim()])
            };
            let step = get("interval")
                .map(|n| n.parse::<u32>().ok().filter(|n| *n > 0))
                .map_or(Some(None), |n| n.map(Some))?;
            Some(match get("type")?.to_lowercase().as_str() {
                "injected" => (String::new(), Self::Any),
                "enum" => {
                    let values = Vec::from_iter(
                        get("values")?
                            .split(',')
                            .flat_map(|v| [v, v.trim()])
                            .map(str::to_owned),
                    );
                    values.iter().all(|value| is_plain(value)).then_some(())?;
                    (spelling_of(&values, column)?, Self::Listed(values))
                }
                "integer" => {
                    let ([first, last], digits) =
                        (range()?, get("digits").unwrap_or("0").parse().ok()?);
                    let [first, last] =
                        [first.parse::<i64>().ok()?, last.parse().ok()?].map(i128::from);
                    let form = if digits > 1 {
                        format!(":0{digits}")
                    } else {
                        String::new()
                    };
                    (
                        form,
                        Self::Integers {
                            first,
                            last,
                            step: step.unwrap_or(1).into(),
                            digits,
                        },
                    )
                }
                "date" => {
                    let dates = ProjectedDates::parse(
                        get("format")?,
                        range()?,
                        step,
                        get("interval.unit"),
                    )?;
                    (format!(":{}", dates.pattern), Self::Dates(dates))
                }
                _ => return None,
            })
        };
        parse().ok_or_else(|| {
            not_impl_datafusion_err!(
                "The properties 'projection.{key}.*' are incomplete, or cannot be followed"
            )
        })
    }

    fn admit(&self, value: &ScalarValue, column: &PartitionColumn, now: NaiveDateTime) -> bool {
        let text = value.to_string();
        match self {
            _ if value.is_null() => false,
            Self::Any => true,
            Self::Listed(all) => all
                .iter()
                .any(|known| column.registered_value(known).as_ref() == Some(value)),
            Self::Integers {
                first,
                last,
                step,
                digits,
            } => text.parse::<i128>().is_ok_and(|n| {
                let is_spelled_so =
                    !column.data_type.is_string() || text == format!("{n:0digits$}");
                (*first..=*last).contains(&n) && (n - first) % step == 0 && is_spelled_so
            }),
            Self::Dates(dates) => {
                let moment = if column.data_type.is_temporal() {
                    column.local_time(value)
                } else {
                    dates.read(&text)
                };
                moment.is_some_and(|moment| dates.admit(moment, now))
            }
        }
    }
}

#[derive(Debug)]
struct Projection {
    template: Template,
    /// One for each of the template's columns.
    values: Vec<Values>,
}

impl Grammar for Projection {
    fn enter(&self, position: &mut Position, name: &str) -> Result<(), Misfit> {
        let (known, now) = (position.values.len(), Utc::now().naive_utc());
        if name.contains('%')
            && matches!(self.values.get(known), Some(Values::Any | Values::Dates(_)))
        {
            return Err(Misfit::Value(format!(
                "the projected name '{name}' may or may not be escaped"
            )));
        }
        let admits =
            |at: usize, value: &ScalarValue| self.values[at].admit(value, &self.columns()[at], now);
        self.template.enter_admitted(position, name, &admits)
    }

    fn check_wanted(&self, wanted: &dyn Fn(usize) -> Option<Vec<ScalarValue>>) -> Result<()> {
        let injected = (0..self.values.len()).filter(|at| matches!(self.values[*at], Values::Any));
        match injected
            .filter_map(wanted)
            .flatten()
            .find(|value| !is_plain(&value.to_string()))
        {
            Some(value) => not_impl_err!(
                "The injected value '{value}' has '%' or '/', or would name a hidden folder"
            ),
            None => Ok(()),
        }
    }

    fn columns(&self) -> &[PartitionColumn] {
        self.template.columns()
    }

    fn depth(&self) -> usize {
        self.template.depth()
    }

    fn expected(&self, depth: usize) -> String {
        self.template.expected(depth)
    }

    fn advice(&self) -> &'static str {
        "correct the table's projection"
    }

    fn spell(&self, values: &[ScalarValue]) -> Result<Vec<String>> {
        self.template.spell(values)
    }

    fn may_be_wide(&self, depth: usize) -> bool {
        self.template.may_be_wide(depth)
    }

    fn can_name_directories(&self) -> bool {
        true
    }

    fn names(
        &self,
        depth: usize,
        wanted: &dyn Fn(usize) -> Option<Vec<ScalarValue>>,
    ) -> Option<Vec<String>> {
        self.template.names(depth, wanted)
    }

    fn possible_values(&self, position: &Position) -> Option<Vec<ScalarValue>> {
        self.template.possible_values(position)
    }

    fn template(&self) -> Option<&str> {
        self.template.template()
    }
}
