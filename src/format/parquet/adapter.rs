//! Matches a file's columns to the table's, whatever their case and width.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};

use super::widening::{check_readable, guard_digits, may_lose_digits};
use crate::format::schema::find_field;

#[derive(Debug)]
pub(super) struct ByNameAdapterFactory {
    pub(super) is_inferred: bool,
}

impl PhysicalExprAdapterFactory for ByNameAdapterFactory {
    fn create(
        &self,
        logical: SchemaRef,
        physical: SchemaRef,
    ) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let mut fields = physical.fields().to_vec();
        let mut differing = vec![];
        for (position, field) in logical.fields().iter().enumerate() {
            let in_place = physical
                .fields()
                .get(position)
                .filter(|f| f.name() == field.name());
            let found = in_place.map(|stored| (position, stored));
            let Some((at, stored)) =
                found.or_else(|| find_field(&physical, field.name(), &logical))
            else {
                continue;
            };
            if stored.name() != field.name() {
                fields[at] = Arc::new(stored.as_ref().clone().with_name(field.name()));
            }
            if stored.data_type() != field.data_type() {
                differing.push((Arc::clone(field), Arc::clone(stored)));
            }
        }
        let is_renamed = fields
            .iter()
            .zip(physical.fields())
            .any(|(a, b)| !Arc::ptr_eq(a, b));
        if !is_renamed && differing.is_empty() {
            return DefaultPhysicalExprAdapterFactory.create(logical, physical);
        }
        Ok(Arc::new(ByNameAdapter {
            stock: DefaultPhysicalExprAdapterFactory
                .create(logical, Arc::new(Schema::new(fields)))?,
            physical,
            differing,
            is_inferred: self.is_inferred,
        }))
    }
}

#[derive(Debug)]
struct ByNameAdapter {
    /// Sees the file's columns under the table's spellings.
    stock: Arc<dyn PhysicalExprAdapter>,
    physical: SchemaRef,
    /// Columns that the file stores in another type.
    differing: Vec<(FieldRef, FieldRef)>,
    is_inferred: bool,
}

impl PhysicalExprAdapter for ByNameAdapter {
    fn rewrite(&self, expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
        let read = collect_columns(&expr);
        for (wanted, stored) in &self.differing {
            if read.iter().any(|column| column.name() == wanted.name()) {
                check_readable(wanted, stored, self.is_inferred)?;
            }
        }
        let respell = |expr: PhysicalExprRef| {
            let at = expr.downcast_ref::<Column>().map(Column::index);
            Ok(
                match at.zip(at.and_then(|at| self.physical.fields().get(at))) {
                    Some((at, stored)) => Transformed::yes(self.column(at, stored)),
                    None => Transformed::no(expr),
                },
            )
        };
        self.stock.rewrite(expr)?.transform_up(respell).data()
    }
}

impl ByNameAdapter {
    fn column(&self, at: usize, stored: &FieldRef) -> PhysicalExprRef {
        let column = Arc::new(Column::new(stored.name(), at));
        let lossy = self.differing.iter().find(|(wanted, other)| {
            Arc::ptr_eq(other, stored) && may_lose_digits(wanted.data_type(), stored.data_type())
        });
        match lossy.filter(|_| self.is_inferred) {
            Some((wanted, _)) => guard_digits(column, wanted, stored),
            None => column,
        }
    }
}
