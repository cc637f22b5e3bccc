//! Paths as catalogs and Iceberg's metadata spell them.
//!
//! They look like URLs, but nothing in them is escaped: `s3a://lake/shop=a%20b/#1.parquet` names a key that
//! has a percent sign and a hash in it.

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::object_store::ObjectStoreRegistry;
use object_store::path::Path;
use url::Url;

use super::location::Location;

/// The root of the store that `address` lies in, and the rest of it.
fn split(address: &str) -> (String, &str) {
    if let Some(path) = address.strip_prefix("file:") {
        return (
            "file:///".to_owned(),
            path.strip_prefix("//localhost/").unwrap_or(path),
        );
    }
    // Databricks writes `dbfs:/mnt`, with one slash.
    let Some((scheme, rest)) = address
        .split_once(":/")
        .filter(|(scheme, _)| !scheme.contains('/'))
    else {
        return ("file:///".to_owned(), address);
    };
    let scheme = match scheme {
        "s3a" | "s3n" => "s3",
        "gcs" => "gs",
        other => other,
    };
    let rest = rest.strip_prefix('/').unwrap_or(rest);
    let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
    (format!("{scheme}://{bucket}/"), path)
}

/// The names in `path`. Hadoop takes two slashes for one.
fn names(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|name| !name.is_empty())
}

impl Location {
    /// The folder at `address`, which is read through `own_stores` if there are any.
    pub(crate) fn at_address(
        address: &str,
        own_stores: Option<Arc<dyn ObjectStoreRegistry>>,
    ) -> Result<Self> {
        let (store, path) = split(address);
        // Hadoop lets an address begin with credentials.
        let end = path.rsplit('@').next().unwrap_or_default();
        let invalid = || exec_datafusion_err!("The location that ends in '{end}' is not valid");
        let mut url = Url::parse(&store).map_err(|_| invalid())?;
        let mut below = Vec::from_iter(names(path).map(str::to_owned));
        // An empty location would make a table of the whole disk.
        if (url.scheme() == "file" && below.is_empty()) || below.iter().any(|name| name == "..") {
            return Err(invalid());
        }
        if !address.contains(':') && !address.starts_with('/') {
            let absolute = std::path::absolute(path)?;
            below = names(&absolute.to_string_lossy())
                .map(str::to_owned)
                .collect();
        }
        (url.path_segments_mut().map_err(|()| invalid())?)
            .pop_if_empty()
            .extend(below)
            .push("");
        let mut location = Self::literal(url)?;
        location.own_stores = own_stores;
        Ok(location)
    }

    /// Another folder of this table, with the same credentials.
    pub(crate) fn also_at(&self, address: &str) -> Result<Self> {
        Self::at_address(address, self.own_stores.clone())
    }

    pub(crate) fn shares_store_with(&self, other: &Self) -> bool {
        self.url().object_store() == other.url().object_store()
    }

    /// The path of the file at `address`, and where it is if that is in another store than this.
    pub(crate) fn find(&self, address: &str) -> Result<(Path, Option<Self>)> {
        let (store, path) = split(address);
        if self.url().as_str().starts_with(&store)
            && (address.contains(':') || address.starts_with('/'))
            && let Ok(path) = Path::parse(path.trim_start_matches('/'))
        {
            return Ok((path, None));
        }
        let found = self.also_at(address)?;
        Ok((
            found.root().clone(),
            (!self.shares_store_with(&found)).then_some(found),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_in_an_address_is_an_escape() {
        let table = Location::at_address("s3://lake/t", None).unwrap();
        for (address, path, other) in [
            (
                "s3a://lake/t/a=b%20c/#1 ?.parquet",
                "t/a=b%20c/#1 ?.parquet",
                None,
            ),
            ("s3://lake//t//a%2Fb", "t/a%2Fb", None),
            (
                "s3://lake2/a%2Fb/#é",
                "a%2Fb/#é",
                Some("s3://lake2/a%2Fb/#é"),
            ),
            ("file:/tmp/a%3A b", "tmp/a%3A b", Some("/tmp/a%3A b")),
            ("/tmp/a", "tmp/a", Some("/tmp/a")),
        ] {
            let (found, elsewhere) = table.find(address).unwrap();
            assert_eq!(found.as_ref(), path);
            assert_eq!(elsewhere.map(|place| place.to_string()).as_deref(), other);
        }
        assert!(
            !Location::at_address("dbfs:/mnt/t", None)
                .unwrap()
                .is_local()
        );
        for invalid in ["", "s3://lake/a/../b", "s3n://id:hush/hush@lake/t"] {
            assert!(
                !Location::at_address(invalid, None)
                    .unwrap_err()
                    .to_string()
                    .contains("hush")
            );
        }
    }
}
