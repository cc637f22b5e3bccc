//! AWS Glue's Data Catalog.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use url::Url;

use super::glue_filter::expressions;
use super::hive_table::{Partition, Partitions, Table};
use super::http::{Http, Reply};
use super::service::Service;
use super::terms::TableName;
use super::view::CatalogView;
use crate::error::{ErrorKind, is_transient};
use crate::index::FileIndex;
use crate::index::{RegisteredPartition, Registry};
use crate::io::CloudStores;
use crate::scan::PartitionFilter;

/// These two are the most that Glue allows.
const PARTITIONS_IN_A_PAGE: usize = 1000;
const SEGMENTS: usize = 10;
const CONCURRENT_EXPRESSIONS: usize = 8;

pub(super) struct Glue {
    http: Http,
    endpoint: String,
    region: String,
    /// Unless it is the caller's own catalog: an account, and perhaps a catalog within it.
    catalog_id: Option<String>,
    credentials: AwsCredentialProvider,
}

impl std::fmt::Debug for Glue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Glue({})", self.endpoint)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page<T> {
    #[serde(
        default = "Vec::new",
        alias = "DatabaseList",
        alias = "TableList",
        alias = "Partitions"
    )]
    items: Vec<T>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Named {
    name: String,
}

impl Glue {
    pub(super) async fn connect(
        url: &Url,
        options: &BTreeMap<String, String>,
        stores: &CloudStores,
    ) -> Result<Self> {
        let login = stores.signing_login().await?;
        let endpoint = options
            .get("endpoint")
            .cloned()
            .or_else(|| login.endpoint("glue"));
        let region = options.get("region").cloned().or_else(|| login.region());
        let Some(region) = region.or_else(|| endpoint.is_some().then(|| "us-east-1".to_owned()))
        else {
            return plan_err!(
                "Glue needs a region. Set AWS_REGION, or name it as in glue://?region=eu-west-1"
            );
        };
        let domain = if region.starts_with("cn-") {
            "amazonaws.com.cn"
        } else {
            "amazonaws.com"
        };
        let endpoint = endpoint.unwrap_or_else(|| format!("https://glue.{region}.{domain}"));
        if !Url::parse(&endpoint).is_ok_and(|url| url.has_host() && url.password().is_none())
            || !region.bytes().all(|c| c.is_ascii_graphic())
        {
            return plan_err!("Glue's endpoint or region is not valid");
        }
        let parts = [
            url.host_str().unwrap_or_default(),
            url.path().trim_matches('/'),
        ]
        .into_iter();
        Ok(Self {
            http: Http::new(&endpoint, login.client_options(), stores.secrets())?,
            catalog_id: Some(
                parts
                    .filter(|part| !part.is_empty())
                    .collect::<Vec<_>>()
                    .join(":"),
            )
            .filter(|id| !id.is_empty()),
            credentials: login.credentials()?,
            endpoint,
            region,
        })
    }

    async fn call(&self, action: &str, mut arguments: Json) -> Result<Reply> {
        if let Some(id) = &self.catalog_id {
            arguments["CatalogId"] = json!(id);
        }
        let mut request = http::Request::post(&self.endpoint)
            .header("content-type", "application/x-amz-json-1.1")
            .header("x-amz-target", format!("AWSGlue.{action}"))
            .body(arguments.to_string().into())
            .map_err(|error| self.http.invalid_request(error))?;
        let credential = self.credentials.get_credential().await?;
        AwsAuthorizer::new(&credential, "glue", &self.region).try_authorize(&mut request, None)?;
        self.http.send(request).await
    }

    async fn page<T: DeserializeOwned>(&self, action: &str, arguments: &Json) -> Result<Page<T>> {
        let mut page: Page<T> = self
            .http
            .parse(&self.call(action, arguments.clone()).await?)?;
        page.next_token = page.next_token.filter(|token| !token.is_empty());
        Ok(page)
    }

    async fn all<T: DeserializeOwned>(&self, action: &str, mut arguments: Json) -> Result<Vec<T>> {
        let (mut items, mut tokens) = (vec![], HashSet::new());
        loop {
            let page = self.page(action, &arguments).await?;
            items.extend(page.items);
            match page.next_token {
                Some(token) if !tokens.insert(token.clone()) => {
                    return Err(self.http.endless_pages());
                }
                Some(token) => arguments["NextToken"] = json!(token),
                None => return Ok(items),
            }
        }
    }

    /// Most pruned scans need one page. A longer list is asked for again, in segments that come concurrently.
    async fn partitions(
        &self,
        name: &TableName,
        table: &Table,
        expression: String,
    ) -> Result<Vec<Partition>> {
        let mut arguments = json!({
            "DatabaseName": name.database,
            "TableName": name.table,
            "ExcludeColumnSchema": !table.goes_by_position(),
            "MaxResults": PARTITIONS_IN_A_PAGE,
        });
        if !expression.is_empty() {
            arguments["Expression"] = json!(expression);
        }
        let first = self.page("GetPartitions", &arguments).await?;
        if first.next_token.is_none() {
            return Ok(first.items);
        }
        let segments = (0..SEGMENTS).map(|segment| {
            arguments["Segment"] = json!({"SegmentNumber": segment, "TotalSegments": SEGMENTS});
            self.all("GetPartitions", arguments.clone())
        });
        Ok(try_join_all(Vec::from_iter(segments))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }
}

#[async_trait]
impl Service for Glue {
    type Definition = Table;

    async fn databases(&self) -> Result<Vec<String>> {
        Ok(self
            .all::<Named>("GetDatabases", json!({}))
            .await?
            .into_iter()
            .map(|one| one.name)
            .collect())
    }

    async fn tables(&self, database: &str) -> Result<Vec<String>> {
        let arguments = json!({"DatabaseName": database, "AttributesToGet": ["NAME"]});
        Ok(self
            .all::<Named>("GetTables", arguments)
            .await?
            .into_iter()
            .map(|one| one.name)
            .collect())
    }

    async fn definition(&self, name: &TableName) -> Result<Option<Table>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Found {
            table: Table,
        }
        let reply = self
            .call(
                "GetTable",
                json!({"DatabaseName": name.database, "Name": name.table}),
            )
            .await?;
        match reply.code.contains("EntityNotFound") {
            true => Ok(None),
            false => Ok(Some(self.http.parse::<Found>(&reply)?.table)),
        }
    }

    fn view(name: &TableName, table: &Table) -> Result<Option<CatalogView>> {
        CatalogView::of(name, table)
    }

    async fn open(
        self: Arc<Self>,
        name: &TableName,
        table: &Table,
        session: &dyn Session,
    ) -> Result<Arc<dyn FileIndex>> {
        table.open(Partitions::of(self, name, table), session).await
    }
}

#[async_trait]
impl Registry for Partitions<Glue> {
    fn lists_all(&self) -> bool {
        false
    }

    async fn candidates(&self, filter: &PartitionFilter) -> Result<Vec<RegisteredPartition>> {
        let expressions = expressions(&self.table.partition_keys, filter);
        let is_filtered = expressions.iter().any(|expression| !expression.is_empty());
        let each = stream::iter(expressions)
            .map(|expression| self.service.partitions(&self.name, &self.table, expression));
        let mut partitions = match each.buffered(CONCURRENT_EXPRESSIONS).try_concat().await {
            // Glue refuses an expression if a key's name is a reserved word, or a value does not fit its type.
            Err(error)
                if is_filtered
                    && ErrorKind::of(&error) == Some(ErrorKind::Store)
                    && !is_transient(&error) =>
            {
                self.service
                    .partitions(&self.name, &self.table, String::new())
                    .await?
            }
            partitions => partitions?,
        };
        // Some servers that imitate Glue give every segment the whole list.
        let mut seen = HashSet::new();
        partitions.retain(|partition| seen.insert(partition.values.clone()));
        Ok(self.table.registered(partitions))
    }
}
