//! The requests of a REST catalog, with whatever shows who sends them: a token, AWS's signature, or its own headers.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{DataFusionError, Result, plan_err};
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::HttpRequestBody;
use serde::Deserialize;
use url::{Url, form_urlencoded};

use super::http::{Http, Reply};
use super::terms::Properties;
use crate::io::{CloudStores, Renewed, Secrets};

/// Begins an option that is sent as a header.
pub(super) const HEADER: &str = "header.";

pub(super) struct Login {
    pub(super) http: Arc<Http>,
    pub(super) options: Properties,
    token: Renewed<String, Arc<DataFusionError>>,
    token_url: String,
    signer: Option<Signer>,
}

struct Signer {
    credentials: AwsCredentialProvider,
    service: String,
    region: String,
}

impl Signer {
    /// AWS's own endpoints always want a signature, and their hosts say for what.
    async fn of(url: &Url, options: &Properties, stores: &CloudStores) -> Result<Option<Self>> {
        let host = url
            .host_str()
            .unwrap_or_default()
            .trim_end_matches(".cn")
            .strip_suffix(".amazonaws.com");
        let of_aws = host
            .and_then(|host| host.split_once('.'))
            .filter(|(service, _)| ["glue", "s3tables"].contains(service));
        let option = |name: &str| options.get(name).map(String::as_str);
        match option("sigv4").map(str::to_lowercase).as_deref() {
            Some("true") => {}
            None if of_aws.is_some() || option("signing-name").is_some() => {}
            None | Some("false") => return Ok(None),
            Some(_) => return plan_err!("The option sigv4 must be true or false"),
        }
        let login = stores.signing_login().await?;
        let service = option("signing-name")
            .or(of_aws.map(|(service, _)| service))
            .unwrap_or("execute-api")
            .to_owned();
        let region = option("signing-region")
            .or(of_aws.map(|(_, region)| region))
            .map(str::to_owned)
            .or_else(|| login.region());
        match region.filter(|region| {
            region
                .bytes()
                .chain(service.bytes())
                .all(|c| c.is_ascii_graphic())
        }) {
            Some(region) => Ok(Some(Self {
                credentials: login.credentials()?,
                service,
                region,
            })),
            None => plan_err!(
                "Signing needs a service's name and a region. Set the options signing-name and signing-region"
            ),
        }
    }
}

impl Login {
    pub(super) async fn at(
        url: &Url,
        token_url: Url,
        options: Properties,
        stores: &CloudStores,
    ) -> Result<Self> {
        let secrets = options
            .iter()
            .filter_map(|(key, value)| match key.as_str() {
                "credential" => Some(
                    value
                        .split_once(':')
                        .map_or(value.as_str(), |(_, secret)| secret),
                ),
                key => (key == "token" || key.starts_with(HEADER)).then_some(value.as_str()),
            });
        let secrets = Secrets::among(&Vec::from_iter(
            secrets.map(|secret| ("secret".to_owned(), secret.to_owned())),
        ));
        Ok(Self {
            http: Arc::new(Http::new(url.as_str(), ClientOptions::new(), secrets)?),
            token_url: options
                .get("oauth2-server-uri")
                .cloned()
                .unwrap_or_else(|| token_url.into()),
            token: Renewed::default(),
            signer: Signer::of(url, &options, stores).await?,
            options,
        })
    }

    async fn token(&self) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Granted {
            access_token: String,
            expires_in: Option<u64>,
        }
        let Some(credential) = self.options.get("credential") else {
            return Ok(self
                .options
                .get("token")
                .map(|token| token.trim().to_owned()));
        };
        let ask = || {
            let (id, secret) = credential
                .trim()
                .split_once(':')
                .unwrap_or(("", credential));
            let scope = self.options.get("scope").map_or("catalog", String::as_str);
            let pairs = [
                ("grant_type", "client_credentials"),
                ("client_id", id),
                ("client_secret", secret),
                ("scope", scope),
            ];
            let form = form_urlencoded::Serializer::new(String::new())
                .extend_pairs(pairs.iter().filter(|(_, v)| !v.is_empty()))
                .finish();
            let request = self.with_headers(http::Request::post(&self.token_url));
            let request = request
                .header("content-type", "application/x-www-form-urlencoded")
                .body(form.into());
            let http = Arc::clone(&self.http);
            async move {
                let reply = http
                    .send(request.map_err(|error| http.invalid_request(error))?)
                    .await?;
                let granted: Granted = http.parse(&reply)?;
                Ok((
                    granted.access_token,
                    granted.expires_in.map(Duration::from_secs),
                ))
            }
        };
        self.token
            .get(ask)
            .await
            .map(Some)
            .map_err(DataFusionError::Shared)
    }

    fn with_headers(&self, request: http::request::Builder) -> http::request::Builder {
        let headers = self
            .options
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(HEADER)?, value)));
        headers.fold(request, |request, (name, value)| {
            request.header(name, value)
        })
    }

    /// A token that the catalog has ended early is replaced once.
    pub(super) async fn get(&self, url: &Url, wants_credentials: bool) -> Result<Reply> {
        let token = self.token().await?;
        let reply = self.send(url, token.as_deref(), wants_credentials).await?;
        match reply.status.as_u16() {
            401 | 419 if self.options.contains_key("credential") => {
                self.token.forget_if(|known| Some(known) == token.as_ref());
                self.send(url, self.token().await?.as_deref(), wants_credentials)
                    .await
            }
            403 if self.signer.is_none()
                && reply.message.contains("Missing Authentication Token") =>
            {
                let advice = "It wants AWS's signature. Set the option sigv4 to true, with signing-name and signing-region";
                self.http
                    .parse::<()>(&reply)
                    .map(|()| reply)
                    .map_err(|error| error.context(advice))
            }
            _ => Ok(reply),
        }
    }

    async fn send(&self, url: &Url, token: Option<&str>, wants_credentials: bool) -> Result<Reply> {
        let mut request = self.with_headers(http::Request::get(url.as_str()));
        if wants_credentials
            && !self
                .options
                .contains_key("header.x-iceberg-access-delegation")
        {
            request = request.header("x-iceberg-access-delegation", "vended-credentials");
        }
        if let Some(token) = token.filter(|_| self.signer.is_none()) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let mut request = request
            .body(HttpRequestBody::empty())
            .map_err(|error| self.http.invalid_request(error))?;
        if let Some(Signer {
            credentials,
            service,
            region,
        }) = &self.signer
        {
            let credential = credentials.get_credential().await?;
            AwsAuthorizer::new(&credential, service, region).try_authorize(&mut request, None)?;
        }
        self.http.send(request).await
    }
}
