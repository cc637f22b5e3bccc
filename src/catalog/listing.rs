//! What a statement such as `SHOW TABLES` needs of a catalog, beyond the tables that it names.

/// The names that a catalog must be asked for.
#[derive(Debug, PartialEq)]
pub(crate) enum Listing {
    Nothing,
    Databases,
    TablesIn(String),
    AllTables,
}
