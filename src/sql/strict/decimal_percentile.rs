//! `percentile_cont` of decimals is cut to their scale, so that halfway between 1 and 2 lies 1. Here it takes
//! decimals as it takes integers: as doubles.
//!
//! Upstream: <https://github.com/apache/datafusion/pull/24419>

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::common::types::{NativeType, logical_float64};
use datafusion::functions_aggregate::percentile_cont::PercentileCont;
use datafusion::logical_expr::function::{
    AccumulatorArgs, AggregateFunctionSimplification, StateFieldsArgs,
};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, Coercion, Documentation, GroupsAccumulator, Signature,
    TypeSignature, TypeSignatureClass,
};

/// DataFusion's function under its own name, with a signature that has no place for a decimal.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct PercentileOfFloats {
    stock: PercentileCont,
    signature: Signature,
}

impl Default for PercentileOfFloats {
    fn default() -> Self {
        let stock = PercentileCont::new();
        let number_as = |class| {
            Coercion::new_implicit(
                class,
                vec![TypeSignatureClass::Numeric],
                NativeType::Float64,
            )
        };
        let double = TypeSignatureClass::Native(logical_float64());
        let signature = Signature {
            type_signature: TypeSignature::Coercible(vec![
                number_as(TypeSignatureClass::Float),
                number_as(double),
            ]),
            ..stock.signature().clone()
        };
        Self { stock, signature }
    }
}

impl AggregateUDFImpl for PercentileOfFloats {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn name(&self) -> &str {
        self.stock.name()
    }

    fn aliases(&self) -> &[String] {
        self.stock.aliases()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.stock.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.stock.accumulator(args)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.stock.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        self.stock.create_groups_accumulator(args)
    }

    fn simplify(&self) -> Option<AggregateFunctionSimplification> {
        self.stock.simplify()
    }

    fn supports_within_group_clause(&self) -> bool {
        self.stock.supports_within_group_clause()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.stock.documentation()
    }
}
