//! HTTP connections that fit within the process's limit of open files, and listings that survive a broken reply.

use std::sync::LazyLock;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, stream};
use http::Method;
use http::header::CONTENT_LENGTH;
use http_body::Frame;
use http_body_util::StreamBody;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, ReqwestConnector,
};
use object_store::{ClientConfigKey, ClientOptions};
use tokio::sync::Semaphore;

/// A longer body is streamed. Few are open at once, since each takes much of a scan's read-ahead budget.
const LONGEST_BUFFERED_BODY: u64 = 8 << 20;

static OPEN_FILES: LazyLock<usize> = LazyLock::new(|| {
    sysinfo::System::open_files_limit()
        .unwrap_or(1024)
        .min(1 << 16)
});

/// The requests of the whole process. The other descriptors are for idle connections and for files.
static REQUESTS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new((*OPEN_FILES * 3 / 8).max(1)));

#[derive(Debug)]
pub(crate) struct Connections;

impl HttpConnector for Connections {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let mut options = options.clone();
        if options
            .get_config_value(&ClientConfigKey::PoolMaxIdlePerHost)
            .is_none()
        {
            options =
                options.with_pool_max_idle_per_host((OPEN_FILES.saturating_sub(128) / 4).max(4));
        }
        Ok(HttpClient::new(Limited(
            ReqwestConnector::default().connect(&options)?,
        )))
    }
}

#[derive(Debug)]
struct Limited(HttpClient);

#[async_trait]
impl HttpService for Limited {
    /// A request has a task of its own. Otherwise scans that nobody polls could keep all the permits.
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let client = self.0.clone();
        let sending = SpawnedTask::spawn(async move {
            let _permit = REQUESTS.acquire().await;
            send(&client, request).await
        });
        sending
            .join_unwind()
            .await
            .map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?
    }
}

async fn send(client: &HttpClient, request: HttpRequest) -> Result<HttpResponse, HttpError> {
    let mut arguments = request.uri().query().unwrap_or_default().split('&');
    let is_listing = request.method() == Method::GET
        && arguments.any(|a| a == "list-type=2" || a == "comp=list");
    let (head, body) = client.execute(request).await?.into_parts();
    let length = head
        .headers
        .get(CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    let body = match length {
        // `object_store` repeats a request that is interrupted, but not a listing whose body fails later.
        _ if is_listing => body
            .bytes()
            .await
            .map_err(|error| HttpError::new(HttpErrorKind::Interrupted, error))?
            .into(),
        Some(..=LONGEST_BUFFERED_BODY) => buffered(body).await,
        _ => body,
    };
    Ok(HttpResponse::from_parts(head, body))
}

/// A failure stays at its place in the body, so that `object_store` asks for the rest only.
async fn buffered(body: HttpResponseBody) -> HttpResponseBody {
    let mut chunks = body.bytes_stream();
    let mut frames = Vec::<Result<Frame<Bytes>, HttpError>>::new();
    while frames.last().is_none_or(Result::is_ok)
        && let Some(chunk) = chunks.next().await
    {
        frames.push(chunk.map(Frame::data));
    }
    HttpResponseBody::new(StreamBody::new(stream::iter(frames)))
}
