//! The table functions `partitions('t')` and `history('t')`, which ask a table's index and read no row.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{Expr, TableType};
use futures::FutureExt;

use super::partitions::{Partitions, plan_of_rows};
use super::provider::PartitionedListingTable;
use crate::async_method::async_method;
use crate::index::{FileIndex, Inquiry};
use crate::plan::{Plan, Provider};

#[derive(Debug)]
pub(crate) struct InquiryFunction {
    pub(crate) name: &'static str,
    inquiry: Inquiry,
}

impl InquiryFunction {
    pub(crate) const ALL: [Self; 2] = [
        Self {
            name: "partitions",
            inquiry: Inquiry::Partitions,
        },
        Self {
            name: "history",
            inquiry: Inquiry::History,
        },
    ];

    /// The table that an argument names.
    pub(crate) fn reference(name: &str, session: &dyn Session) -> TableReference {
        match name.contains('/') {
            true => TableReference::bare(name),
            false => TableReference::parse_str_normalized(
                name,
                !session
                    .config_options()
                    .sql_parser
                    .enable_ident_normalization,
            ),
        }
    }
}

impl TableFunctionImpl for InquiryFunction {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Provider> {
        let name = match args.exprs() {
            [Expr::Literal(name, _)] => name.try_as_str().flatten(),
            _ => None,
        };
        let name = name.ok_or_else(|| {
            plan_datafusion_err!("{}() takes one table's name, in quotes", self.name)
        })?;
        let call = format!("{}('{name}')", self.name);
        let (session, defaults) = (args.session(), &args.session().config_options().catalog);
        let reference = Self::reference(name, session)
            .resolve(&defaults.default_catalog, &defaults.default_schema);
        let catalog = session.catalog_list().catalog(&reference.catalog);
        let schema = catalog.and_then(|catalog| catalog.schema(&reference.schema));
        // Table functions cannot wait, so only a table that is open already will do.
        let table = match schema
            .as_ref()
            .map(|schema| schema.table(&reference.table).now_or_never())
        {
            Some(Some(table)) => table?,
            Some(None) => {
                return plan_err!(
                    "{call} needs its table to be open. Run the statement with SessionContextExt::execute_statement"
                );
            }
            None => None,
        };
        let table =
            table.ok_or_else(|| plan_datafusion_err!("{call}: table '{reference}' not found"))?;
        let Some(table) = table.downcast_ref::<PartitionedListingTable>() else {
            return plan_err!("{call} needs a PartitionedListingTable");
        };
        match (table.index.columns_for(self.inquiry), self.inquiry) {
            (Some(schema), inquiry) => Ok(Arc::new(Answer {
                index: Arc::clone(&table.index),
                schema: Arc::new(schema),
                inquiry,
            })),
            (None, Inquiry::Partitions) => Ok(Arc::new(Partitions::of(table))),
            (None, Inquiry::History) => {
                plan_err!("{call} needs a Delta or Iceberg table. Plain files keep no history")
            }
        }
    }
}

#[derive(Debug)]
struct Answer {
    index: Arc<dyn FileIndex>,
    inquiry: Inquiry,
    schema: SchemaRef,
}

impl Answer {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Plan> {
        plan_of_rows(
            &self.index.answer(session, self.inquiry).await?,
            self.schema(),
            projection,
        )
    }
}

impl TableProvider for Answer {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async_method!(scan for Answer => plan_scan);
}
