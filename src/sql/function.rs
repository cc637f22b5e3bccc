//! A function that a correction or a rewrite puts into a plan. A cluster's workers find it by its name.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::functions::utils::make_scalar_function;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

/// `returns` gives the result's type from those of the first and the last argument.
pub(super) fn function(
    name: &'static str,
    returns: fn(&DataType, &DataType) -> DataType,
    compute: fn(&[ArrayRef]) -> Result<ArrayRef>,
) -> Arc<ScalarUDF> {
    with_volatility(Volatility::Immutable, name, returns, compute)
}

/// A function of one argument that keeps its type and its NULLs. So a filter on the result can still turn an outer
/// join into an inner one.
pub(super) fn of_each_value(
    name: &'static str,
    compute: fn(&[ArrayRef]) -> Result<ArrayRef>,
) -> Arc<ScalarUDF> {
    let function = Function {
        keeps_nulls: true,
        ..Function::new(Volatility::Immutable, name, |own, _| own.clone(), compute)
    };
    Arc::new(function.into())
}

/// A function that can give NULL for arguments that are not.
pub(super) fn nullable(
    name: &'static str,
    returns: fn(&DataType, &DataType) -> DataType,
    compute: fn(&[ArrayRef]) -> Result<ArrayRef>,
) -> Arc<ScalarUDF> {
    let function = Function {
        adds_nulls: true,
        ..Function::new(Volatility::Immutable, name, returns, compute)
    };
    Arc::new(function.into())
}

/// An argument as the type that the function computes with.
#[cfg(feature = "everyday")]
pub(super) fn cast_to(values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    let options = &datafusion::common::format::DEFAULT_CAST_OPTIONS;
    Ok(datafusion::arrow::compute::cast_with_options(
        values, data_type, options,
    )?)
}

#[cfg(feature = "everyday")]
pub(super) fn texts(values: &ArrayRef) -> Result<datafusion::arrow::array::StringViewArray> {
    Ok(cast_to(values, &DataType::Utf8View)?.to_data().into())
}

pub(super) fn with_volatility(
    volatility: Volatility,
    name: &'static str,
    returns: fn(&DataType, &DataType) -> DataType,
    compute: fn(&[ArrayRef]) -> Result<ArrayRef>,
) -> Arc<ScalarUDF> {
    Arc::new(Function::new(volatility, name, returns, compute).into())
}

#[derive(Debug)]
struct Function {
    name: &'static str,
    signature: Signature,
    returns: fn(&DataType, &DataType) -> DataType,
    compute: fn(&[ArrayRef]) -> Result<ArrayRef>,
    keeps_nulls: bool,
    adds_nulls: bool,
}

impl Function {
    fn new(
        volatility: Volatility,
        name: &'static str,
        returns: fn(&DataType, &DataType) -> DataType,
        compute: fn(&[ArrayRef]) -> Result<ArrayRef>,
    ) -> Self {
        Self {
            name,
            signature: Signature::variadic_any(volatility),
            returns,
            compute,
            keeps_nulls: false,
            adds_nulls: false,
        }
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn is_strict(&self) -> bool {
        self.keeps_nulls
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let [first, last] =
            take_function_args(self.name, types.first().into_iter().chain(types.last()))?;
        Ok((self.returns)(first, last))
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let types = Vec::from_iter(
            args.arg_fields
                .iter()
                .map(|field| field.data_type().clone()),
        );
        let is_nullable =
            self.adds_nulls || args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(
            self.name,
            self.return_type(&types)?,
            is_nullable,
        )))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        make_scalar_function(self.compute, vec![])(&args.args)
    }
}
