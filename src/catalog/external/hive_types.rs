//! Hive's names of types, such as `map<string,struct<price:decimal(9,2)>>`.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};

const MAX_DEPTH: usize = 64;

pub(super) fn parse_type(text: &str) -> Option<DataType> {
    let mut parser = Parser(text);
    parser.data_type(0).filter(|_| parser.0.trim().is_empty())
}

/// The text that is left.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn take(&mut self, sign: char) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(sign)?;
        Some(())
    }

    fn until(&mut self, ends: &[char]) -> &'a str {
        let (word, rest) = self.0.split_at(self.0.find(ends).unwrap_or(self.0.len()));
        self.0 = rest;
        word.trim()
    }

    fn data_type(&mut self, depth: usize) -> Option<DataType> {
        (depth < MAX_DEPTH).then_some(())?;
        let name = self.until(&['<', '>', '(', ',']).to_lowercase();
        if self.take('<').is_some() {
            let nested = self.nested(&name, depth + 1)?;
            return self.take('>').map(|()| nested);
        }
        let mut arguments = "";
        if self.take('(').is_some() {
            arguments = self.until(&[')']);
            self.take(')')?;
        }
        Some(match name.as_str() {
            "boolean" => DataType::Boolean,
            "tinyint" => DataType::Int8,
            "smallint" => DataType::Int16,
            "int" | "integer" => DataType::Int32,
            "bigint" | "long" => DataType::Int64,
            "float" => DataType::Float32,
            "double" | "double precision" => DataType::Float64,
            "decimal" | "numeric" => {
                let arguments = if arguments.is_empty() {
                    "10"
                } else {
                    arguments
                };
                let (digits, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
                let digits = digits.trim().parse::<u8>().ok()?;
                let scale = scale.trim().parse::<u8>().ok()?;
                ((1..=38).contains(&digits) && scale <= digits)
                    .then_some(DataType::Decimal128(digits, scale.cast_signed()))?
            }
            "string" | "varchar" | "char" => DataType::Utf8,
            "binary" => DataType::Binary,
            "date" => DataType::Date32,
            "timestamp" | "timestamp_ntz" => DataType::Timestamp(TimeUnit::Microsecond, None),
            "timestamp with local time zone" => {
                DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
            }
            "void" => DataType::Null,
            _ => return None,
        })
    }

    fn nested(&mut self, name: &str, depth: usize) -> Option<DataType> {
        Some(match name {
            "array" => DataType::List(Arc::new(Field::new(
                "element",
                self.data_type(depth)?,
                true,
            ))),
            "map" => {
                let key = Field::new("key", self.data_type(depth)?, false);
                self.take(',')?;
                let value = Field::new("value", self.data_type(depth)?, true);
                DataType::Map(
                    Arc::new(Field::new_struct("key_value", vec![key, value], false)),
                    false,
                )
            }
            "struct" => {
                let mut members = vec![];
                while members.is_empty() || self.take(',').is_some() {
                    let is_quoted = self.take('`').is_some();
                    let name = self
                        .until(if is_quoted { &['`'] } else { &[':'] })
                        .to_lowercase();
                    self.take('`');
                    self.take(':')?;
                    members.push(Field::new(name, self.data_type(depth)?, true));
                }
                DataType::Struct(members.into())
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_types_parse_and_broken_ones_do_not() {
        let parsed = parse_type("ARRAY< struct<`a:b`:decimal(9, 2),Day:varchar(3)> >").unwrap();
        let members = vec![
            Field::new("a:b", DataType::Decimal128(9, 2), true),
            Field::new("day", DataType::Utf8, true),
        ];
        assert_eq!(
            parsed,
            DataType::List(Field::new_struct("element", members, true).into())
        );
        for broken in [
            "",
            "array<int",
            "int>",
            "map<int>",
            "struct<>",
            "decimal(99)",
            "uniontype<int>",
            &"array<".repeat(9999),
        ] {
            assert_eq!(parse_type(broken), None, "{broken}");
        }
    }
}
