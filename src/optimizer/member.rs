//! One member of a struct, so that a join on structs can be taken as a join on their members.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::cast::as_struct_array;
use datafusion::common::{Result, internal_err};
use datafusion::functions::core::named_struct::NamedStructFunc;
use datafusion::functions::core::r#struct::StructFunc;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef, ScalarFunctionExpr};

/// Unlike `get_field`, it dissolves on meeting the call that made the struct: the first member of
/// `struct(p, v)` is just `p`, which can prune although `v` cannot.
#[derive(Debug, Eq)]
pub(super) struct Member {
    of: PhysicalExprRef,
    at: usize,
    field: FieldRef,
}

impl Member {
    pub(super) fn of(of: PhysicalExprRef, at: usize, field: &FieldRef) -> PhysicalExprRef {
        let field = Arc::new(field.as_ref().clone().with_nullable(true));
        Self::argument(&of, at, &field).unwrap_or_else(|| Arc::new(Self { of, at, field }))
    }

    fn argument(of: &PhysicalExprRef, at: usize, field: &FieldRef) -> Option<PhysicalExprRef> {
        if let Some(cast) = of.downcast_ref::<CastExpr>() {
            // Structs are cast by the names of their members.
            let call = cast.expr().downcast_ref::<ScalarFunctionExpr>()?;
            let DataType::Struct(members) = call.return_type() else {
                return None;
            };
            let (at, member) = members.find(field.name())?;
            let argument = Self::argument(cast.expr(), at, member)?;
            return Some(match member.data_type() == field.data_type() {
                true => argument,
                false => Arc::new(CastExpr::new(argument, field.data_type().clone(), None)),
            });
        }
        let call = of.downcast_ref::<ScalarFunctionExpr>()?;
        let function = call.fun().inner();
        let position = (function.is::<StructFunc>().then_some(at))
            .or(function.is::<NamedStructFunc>().then_some(2 * at + 1));
        call.args().get(position?).cloned()
    }
}

impl PhysicalExpr for Member {
    fn return_field(&self, _input: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.field))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let structs = self.of.evaluate(batch)?.into_array(batch.num_rows())?;
        let structs = as_struct_array(&structs)?;
        let Some(member) = structs.columns().get(self.at) else {
            return internal_err!("{} lacks a member", structs.data_type());
        };
        Ok(nullif(member, &is_null(structs)?)?.into())
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.of]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        match <[_; 1]>::try_from(children) {
            Ok([of]) => Ok(Self::of(of, self.at, &self.field)),
            Err(_) => internal_err!("A member is of one struct"),
        }
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.of.fmt_sql(f)?;
        write!(f, "['{}']", self.field.name())
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}['{}']", self.of, self.field.name())
    }
}

impl PartialEq for Member {
    fn eq(&self, other: &Self) -> bool {
        self.at == other.at && self.of.eq(&other.of)
    }
}

impl Hash for Member {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.of, self.at).hash(state);
    }
}
