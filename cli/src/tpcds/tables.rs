//! The 24 tables.

use datafusion::arrow::array::RecordBatchReader;
use tpcdsgen::config::Session;

/// Large enough that a batch still has a fair share of rows for each bucket.
const BATCH_SIZE: usize = 32_768;

pub(super) struct Table {
    pub(super) name: &'static str,
    /// The column that partitions a fact table.
    pub(super) date_key: Option<&'static str>,
    pub(super) generate: fn(Session) -> Box<dyn RecordBatchReader>,
}

macro_rules! table {
    ($name:literal, $generator:ident, $date_key:expr) => {
        Table {
            name: $name,
            date_key: $date_key,
            generate: |session| {
                Box::new(tpcdsgen_arrow::$generator::new(session).with_batch_size(BATCH_SIZE))
            },
        }
    };
}

/// The slowest come first, so that the threads finish together.
#[rustfmt::skip]
pub(super) static TABLES: [Table; 24] = [
    table!("store_sales", StoreSalesArrow, Some("ss_sold_date_sk")),
    table!("catalog_sales", CatalogSalesArrow, Some("cs_sold_date_sk")),
    table!("store_returns", StoreReturnsArrow, Some("sr_returned_date_sk")),
    table!("inventory", InventoryArrow, Some("inv_date_sk")),
    table!("web_sales", WebSalesArrow, Some("ws_sold_date_sk")),
    table!("catalog_returns", CatalogReturnsArrow, Some("cr_returned_date_sk")),
    table!("web_returns", WebReturnsArrow, Some("wr_returned_date_sk")),
    table!("customer_demographics", CustomerDemographicsArrow, None),
    table!("customer", CustomerArrow, None),
    table!("customer_address", CustomerAddressArrow, None),
    table!("item", ItemArrow, None),
    table!("date_dim", DateDimArrow, None),
    table!("time_dim", TimeDimArrow, None),
    table!("catalog_page", CatalogPageArrow, None),
    table!("household_demographics", HouseholdDemographicsArrow, None),
    table!("promotion", PromotionArrow, None),
    table!("call_center", CallCenterArrow, None),
    table!("income_band", IncomeBandArrow, None),
    table!("reason", ReasonArrow, None),
    table!("ship_mode", ShipModeArrow, None),
    table!("store", StoreArrow, None),
    table!("warehouse", WarehouseArrow, None),
    table!("web_page", WebPageArrow, None),
    table!("web_site", WebSiteArrow, None),
];
