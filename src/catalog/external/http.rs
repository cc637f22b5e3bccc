//! Calls of a catalog over HTTP: retried while it is throttled, bounded in time, and with no secret in an error.

use std::fmt;
use std::io::ErrorKind::{
    ConnectionRefused, InvalidData, InvalidInput, PermissionDenied, ResourceBusy,
};
use std::time::Duration;

use bytes::Bytes;
use datafusion::common::instant::Instant;
use datafusion::common::{DataFusionError, Result};
use http::StatusCode;
use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector, HttpRequest};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::service::{DEADLINE, catalog_error, within_deadline};
use crate::error::with_causes;
use crate::io::{Connections, Secrets};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// A catalog that cannot be reached is tried so often. One that answers is tried until the deadline.
const CONNECTION_ATTEMPTS: u32 = 4;

pub(super) struct Http {
    client: HttpClient,
    address: String,
    secrets: Secrets,
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address)
    }
}

pub(super) struct Reply {
    pub(super) status: StatusCode,
    body: Bytes,
    /// The secrets that the request had, which the reply may echo.
    sent: Vec<String>,
    /// The name of the error, and its explanation.
    pub(super) code: String,
    pub(super) message: String,
}

impl Http {
    pub(super) fn new(address: &str, options: ClientOptions, secrets: Secrets) -> Result<Self> {
        let client =
            Connections.connect(&options.with_allow_http(address.starts_with("http://")))?;
        Ok(Self {
            client,
            address: address.to_owned(),
            secrets,
        })
    }

    pub(super) fn invalid_request(&self, error: http::Error) -> DataFusionError {
        catalog_error(
            &self.address,
            InvalidInput,
            format_args!("cannot be asked: {error}"),
        )
    }

    pub(super) fn endless_pages(&self) -> DataFusionError {
        catalog_error(&self.address, InvalidData, "gave the same page twice")
    }

    pub(super) async fn send(&self, request: HttpRequest) -> Result<Reply> {
        let (start, mut pause, mut failures) = (Instant::now(), FIRST_PAUSE, 0);
        let attempts = async {
            loop {
                // A random pause keeps concurrent calls from coming back together.
                let wait =
                    pause.mul_f64(0.5 + f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 512.0);
                let is_last = start.elapsed() + wait + LONGEST_PAUSE > DEADLINE;
                match self.attempt(request.clone()).await {
                    Ok(reply) if is_last || !reply.is_busy() => return Ok(reply),
                    Err(cause) if is_last || failures + 1 == CONNECTION_ATTEMPTS => {
                        let cause = self.secrets.remove_from_text(&cause);
                        return Err(catalog_error(
                            &self.address,
                            ConnectionRefused,
                            format_args!("cannot be reached: {cause}"),
                        ));
                    }
                    outcome => failures += u32::from(outcome.is_err()),
                }
                tokio::time::sleep(wait).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        };
        within_deadline(&self.address, attempts).await
    }

    async fn attempt(&self, request: HttpRequest) -> Result<Reply, String> {
        let headers = ["authorization", "x-amz-security-token"]
            .map(|name| request.headers().get(name)?.to_str().ok());
        let sent = headers
            .into_iter()
            .flatten()
            .map(|value| value.trim_start_matches("Bearer ").to_owned())
            .collect();
        let (head, body) = self
            .client
            .execute(request)
            .await
            .map_err(|error| with_causes(&error))?
            .into_parts();
        let body = body.bytes().await.map_err(|error| with_causes(&error))?;
        let error: Json = (!head.status.is_success())
            .then(|| serde_json::from_slice(&body).ok())
            .flatten()
            .unwrap_or_default();
        let first = |places: &[&str]| {
            places
                .iter()
                .find_map(|place| error.pointer(place)?.as_str())
        };
        let in_header = || head.headers.get("x-amzn-errortype")?.to_str().ok();
        Ok(Reply {
            code: first(&["/__type", "/error/type", "/error"])
                .or_else(in_header)
                .unwrap_or_default()
                .to_owned(),
            message: first(&[
                "/message",
                "/Message",
                "/error/message",
                "/error_description",
            ])
            .unwrap_or_default()
            .to_owned(),
            status: head.status,
            sent,
            body,
        })
    }

    /// The body of a `reply` that succeeded, or else its error.
    pub(super) fn parse<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T> {
        if reply.status.is_success() {
            // The parser's own message would quote a value, which may be a secret.
            return serde_json::from_slice(&reply.body).map_err(|error| {
                let what = format_args!(
                    "sent a reply that its protocol does not allow, at byte {}",
                    error.column()
                );
                catalog_error(&self.address, InvalidData, what)
            });
        }
        let kind = match reply.status {
            _ if reply.is_busy() => ResourceBusy,
            status if status == StatusCode::FORBIDDEN || reply.code.contains("AccessDenied") => {
                PermissionDenied
            }
            _ => InvalidInput,
        };
        let said = format!("{} {} {}", reply.status, reply.code, reply.message);
        let said = reply
            .sent
            .iter()
            .filter(|secret| !secret.is_empty())
            .fold(said, |text, secret| text.replace(secret, "***"));
        Err(catalog_error(
            &self.address,
            kind,
            format_args!("answered {}", self.secrets.remove_from_text(said.trim())),
        ))
    }
}

impl Reply {
    fn is_busy(&self) -> bool {
        matches!(self.status.as_u16(), 408 | 429 | 500 | 502..=504)
            || [
                "Throttl",
                "OperationTimeout",
                "Retryable",
                "InternalService",
                "TooManyRequests",
                "RequestLimitExceeded",
                "ServiceUnavailable",
            ]
            .iter()
            .any(|word| self.code.contains(word))
    }
}
