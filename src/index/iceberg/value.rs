//! Values as manifests and partitions have them, in one form whatever the width of their type.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BinaryArray, Decimal128Array, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;

/// A column keeps its values when it is widened, as from `int` to `long`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Value {
    /// A boolean, an integer, a date, a time, or a decimal without its point.
    Number(i128),
    /// Text or bytes.
    Bytes(Vec<u8>),
    /// The bits of a floating-point number, which serve only to tell partitions apart.
    Float(u64),
}

impl Value {
    /// `None` for NULL.
    pub(super) fn of(scalar: &ScalarValue) -> Option<Self> {
        use ScalarValue::*;
        Some(match scalar {
            Boolean(value) => Self::Number((*value)?.into()),
            Int32(value) | Date32(value) => Self::Number((*value)?.into()),
            Int64(value)
            | Time64Microsecond(value)
            | TimestampMicrosecond(value, _)
            | TimestampNanosecond(value, _) => Self::Number((*value)?.into()),
            Decimal128(value, ..) => Self::Number((*value)?),
            Float32(value) => Self::Float(f64::from((*value)?).to_bits()),
            Float64(value) => Self::Float((*value)?.to_bits()),
            Binary(value) | BinaryView(value) | FixedSizeBinary(_, value) => {
                Self::Bytes(value.clone()?)
            }
            text => Self::Bytes(text.try_as_str()??.into()),
        })
    }

    /// A bound of `data_type` from its `bytes` in a manifest. `None` if it cannot be relied on.
    ///
    /// Those of floats leave out NaN, and Java's of UUIDs are in an order of their own. A timestamp's four
    /// bytes are from when it was a date.
    pub(super) fn of_bound(bytes: &[u8], data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(Self::Number(match (data_type, bytes) {
            (Utf8 | Utf8View | Binary | BinaryView, _) => return Some(Self::Bytes(bytes.to_vec())),
            (Boolean, [byte]) => (*byte != 0).into(),
            (Int32 | Int64 | Date32, [_, _, _, _]) => {
                i32::from_le_bytes(bytes.try_into().ok()?).into()
            }
            (Int64 | Time64(_) | Timestamp(..), _) => {
                i64::from_le_bytes(bytes.try_into().ok()?).into()
            }
            (Decimal128(..), [first, rest @ ..]) if bytes.len() <= 16 => (rest.iter())
                .fold(first.cast_signed().into(), |number: i128, byte| {
                    number << 8 | i128::from(*byte)
                }),
            _ => return None,
        }))
    }

    pub(super) fn number(&self) -> Option<i128> {
        match self {
            Self::Number(number) => Some(*number),
            _ => None,
        }
    }

    pub(super) fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }
}

/// Bounds as an array of `data_type`. One that does not fit becomes NULL, which means "unknown".
pub(super) fn to_array(values: &[Option<Value>], data_type: &DataType) -> Option<ArrayRef> {
    let numbers = values.iter().map(|value| value.as_ref()?.number());
    let plain: ArrayRef = match data_type {
        DataType::Decimal128(..) => {
            return Some(Arc::new(
                Decimal128Array::from_iter(numbers).with_data_type(data_type.clone()),
            ));
        }
        _ if data_type.is_string() || data_type.is_binary() => Arc::new(BinaryArray::from_iter(
            values.iter().map(|value| value.as_ref()?.bytes()),
        )),
        _ => Arc::new(Int64Array::from_iter(
            numbers.map(|number| i64::try_from(number?).ok()),
        )),
    };
    cast(&plain, data_type).ok()
}
