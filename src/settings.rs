//! The `dpp.*` settings.

use std::any::Any;

use bigdecimal::{BigDecimal, ToPrimitive};
use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::{Result, config_datafusion_err, config_err};

const MIB: usize = 1 << 20;

macro_rules! settings {
    ($(#[doc = $doc:literal] $name:ident: $type:ty = $default:expr, $parse:ident;)*) => {
        /// The `dpp.*` settings, which `SET` and `SHOW` reach too.
        ///
        /// ```
        /// use datafusion_dpp::DppOptions;
        /// use datafusion_dpp::datafusion::prelude::SessionConfig;
        ///
        /// let mut options = DppOptions::default();
        /// options.max_event_size = 8 << 20;
        /// let config = SessionConfig::new().with_option_extension(options);
        /// ```
        #[derive(Debug, Clone, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct DppOptions {
            $(#[doc = $doc] pub $name: $type,)*
        }

        impl Default for DppOptions {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl ExtensionOptions for DppOptions {
            fn as_any(&self) -> &dyn Any {
                self
            }

            fn as_any_mut(&mut self) -> &mut dyn Any {
                self
            }

            fn cloned(&self) -> Box<dyn ExtensionOptions> {
                Box::new(self.clone())
            }

            fn set(&mut self, key: &str, value: &str) -> Result<()> {
                let invalid = |expected| {
                    config_datafusion_err!("dpp.{key} must be {expected}, not '{value}'")
                };
                match key {
                    $(stringify!($name) => self.$name = $parse(value.trim()).map_err(invalid)?,)*
                    _ => {
                        let known = [$(stringify!($name)),*].join(", ");
                        return config_err!("dpp.{key} is not a setting; choose from {known}");
                    }
                }
                Ok(())
            }

            fn entries(&self) -> Vec<ConfigEntry> {
                vec![$(ConfigEntry {
                    key: concat!("dpp.", stringify!($name)).to_owned(),
                    value: Some(self.$name.to_string()),
                    description: $doc.trim_ascii_start(),
                }),*]
            }
        }
    };
}

settings! {
    /// Prune directories by values that are found while a query runs.
    enabled: bool = true, flag;
    /// Also take keys from the inputs of earlier joins on the same key.
    extended: bool = true, flag;
    /// Drop the rows whose keys a join will not match as soon as a large scan has read them.
    filter_rows: bool = true, flag;
    /// Most bytes of distinct keys to prune by. Past it, only a few ranges of them are used.
    max_event_size: usize = MIB, size;
    /// Most bytes of rows that a source of keys may have. Past it, the source prunes nothing.
    max_data_size: usize = 100 * MIB, size;
    /// Fewest bytes that keys must be likely to skip by statistics. Zero tries every kind of statistics.
    min_skipped_size: usize = 4 * MIB, size;
    /// Most bytes of source rows that a cluster's coordinator puts in a plan.
    max_inline_size: usize = 8 * MIB, size;
    /// With the cost-based planner, order joins and choose their build sides by estimates.
    reorder_joins: bool = true, flag;
    /// With the cost-based planner, run a repeated subplan once.
    share_subplans: bool = true, flag;
    /// With the cost-based planner, aggregate below joins and rollups.
    aggregate_early: bool = true, flag;
    /// With the cost-based planner, keep only the rows that a filter on `rank()` can want.
    rank_early: bool = true, flag;
    /// With the cost-based planner, run groupings, hash joins and windows with operators that are quicker and can spill.
    own_operators: bool = true, flag;
    /// Most bytes that one partition of such an operator holds before it spills, even if the pool has more.
    max_operator_size: usize = usize::MAX / 2, size;
    /// Apply the cost-based planner's rules wherever they are valid, whatever they gain. For tests.
    force_planner: bool = false, flag;
    /// Infer integer and date partition columns. When false, undeclared ones are strings.
    infer_partition_types: bool = true, flag;
    /// Most listings that one scan has in flight.
    list_concurrency: usize = 32, positive;
    /// Most remote files that one scan has open. Each output partition may always open one.
    read_concurrency: usize = 128, positive;
    /// Most bytes of needed columns that one scan opens ahead of need.
    read_ahead_size: usize = 64 * MIB, size;
    /// Most bytes of small remote files and footers that a session keeps. Zero keeps none.
    file_cache_size: usize = 128 * MIB, size;
    /// Let a statement that opens a table of a lake read the listings that opening it made.
    reuse_opening_listings: bool = false, flag;
    /// Seconds for which a listing may be reused. Zero turns the listing cache off.
    listing_cache_ttl: u64 = 0, seconds;
    /// Most bytes of listings to cache for one table.
    listing_cache_size: usize = 64 * MIB, size;
    /// Seconds that a write waits for one that holds the same partition or sends no heartbeat, before aborting it.
    write_timeout: u64 = 5, seconds;
    /// Most directories that one scan may see before it fails.
    max_directories: usize = 10_000_000, positive;
}

impl ConfigExtension for DppOptions {
    const PREFIX: &'static str = "dpp";
}

impl DppOptions {
    /// The settings in `config`, or the defaults where they were never registered.
    pub(crate) fn of(config: &ConfigOptions) -> Self {
        config.extensions.get::<Self>().cloned().unwrap_or_default()
    }
}

/// Whether the session plans for datafusion-distributed, where each node may run in another process.
pub(crate) fn is_distributed(config: &ConfigOptions) -> bool {
    (config.extensions.iter()).any(|(prefix, _)| prefix == "distributed")
}

/// A value, or a description of what was expected.
type Parsed<T> = Result<T, &'static str>;

fn flag(text: &str) -> Parsed<bool> {
    text.to_ascii_lowercase().parse().or(Err("true or false"))
}

fn positive(text: &str) -> Parsed<usize> {
    let number = text.parse().ok().filter(|number| *number > 0);
    number.ok_or("a whole number above zero")
}

fn seconds(text: &str) -> Parsed<u64> {
    let digits = text.strip_suffix('s').unwrap_or(text);
    digits.parse().or(Err("a whole number of seconds"))
}

pub(crate) fn size(text: &str) -> Parsed<usize> {
    const EXPECTED: &str = "a number of bytes, such as 1048576 or '1M'";
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit: usize = match text[digits.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        "g" | "gb" | "gib" => 1 << 30,
        "t" | "tb" | "tib" => usize::try_from(1_u64 << 40).or(Err(EXPECTED))?,
        _ => return Err(EXPECTED),
    };
    let count: BigDecimal = digits
        .trim_end()
        .parse()
        .ok()
        .filter(|_| !digits.contains(char::is_alphabetic))
        .ok_or(EXPECTED)?;
    let is_whole = unit > 1 || count.is_integer();
    (count * BigDecimal::from(unit as u64))
        .to_usize()
        .filter(|_| is_whole)
        .ok_or(EXPECTED)
}

#[cfg(test)]
#[cfg(feature = "distributed")]
mod tests {
    use super::*;

    #[test]
    fn a_coordinator_is_recognized() {
        let mut config = ConfigOptions::default();
        assert!(!is_distributed(&config));
        let settings = datafusion_distributed::DistributedConfig::default();
        config.extensions.insert(settings);
        assert!(is_distributed(&config));
    }
}
