//! Prints NaN and infinity in JSON as the texts "NaN", "Infinity" and "-Infinity". Arrow would print NULL.

use datafusion::arrow::array::{Array, AsArray, Float64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

#[derive(Debug)]
pub(crate) struct NotFiniteAsText;

impl EncoderFactory for NotFiniteAsText {
    fn make_default_encoder<'a>(
        &self,
        _field: &'a FieldRef,
        array: &'a dyn Array,
        _options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let numbers: Float64Array = cast(array, &DataType::Float64)?.as_primitive().clone();
        if numbers.iter().flatten().all(f64::is_finite) {
            return Ok(None);
        }
        let digits = ArrayFormatter::try_new(array, &FormatOptions::new())?;
        let texts = numbers
            .values()
            .iter()
            .enumerate()
            .map(|(row, number)| match *number {
                f64::INFINITY => r#""Infinity""#.to_owned(),
                f64::NEG_INFINITY => r#""-Infinity""#.to_owned(),
                number if number.is_nan() => r#""NaN""#.to_owned(),
                _ => digits.value(row).to_string(),
            });
        Ok(Some(NullableEncoder::new(
            Box::new(Texts(texts.collect())),
            array.nulls().cloned(),
        )))
    }
}

struct Texts(Vec<String>);

impl Encoder for Texts {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0[row].as_bytes());
    }
}
