//! A real S3 server on loopback, over a folder.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::future::OptionFuture;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use parking_lot::Mutex;
use s3s::auth::SimpleAuth;
use s3s::service::S3ServiceBuilder;
use tokio::net::TcpListener;

pub(crate) const ACCESS_KEY: &str = "test-access-key";
pub(crate) const SECRET_KEY: &str = "test-secret-key";

/// Each subfolder of the root is a bucket.
pub(crate) struct S3Server {
    pub(crate) endpoint: String,
    pub(crate) control: Arc<Control>,
}

#[derive(Default)]
pub(crate) struct Control {
    /// The path and query of each request.
    pub(crate) requests: Mutex<Vec<String>>,
    /// This many of the next requests are told to slow down.
    pub(crate) throttle: AtomicUsize,
    /// Requests that contain this are refused.
    pub(crate) refuse: Mutex<Option<&'static str>>,
    /// Requests that contain this get no answer.
    pub(crate) stall: Mutex<Option<&'static str>>,
    conditions: tokio::sync::Mutex<()>,
}

impl S3Server {
    pub(crate) async fn start(root: &Path) -> Self {
        let mut service = S3ServiceBuilder::new(s3s_fs::FileSystem::new(root).unwrap());
        service.set_auth(SimpleAuth::from_single(ACCESS_KEY, SECRET_KEY));
        let service = service.build();
        let control = Arc::new(Control::default());
        let shared = Arc::clone(&control);
        let handler = service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
            let (service, control) = (service.clone(), Arc::clone(&shared));
            async move {
                let target = request.uri().to_string();
                control.requests.lock().push(target.clone());
                let is_hit =
                    |rule: &Mutex<Option<&str>>| rule.lock().is_some_and(|s| target.contains(s));
                if is_hit(&control.stall) {
                    std::future::pending::<()>().await;
                }
                let status = if control
                    .throttle
                    .fetch_update(SeqCst, SeqCst, |n| n.checked_sub(1))
                    .is_ok()
                {
                    503
                } else if is_hit(&control.refuse) {
                    403
                } else {
                    // The server checks a condition and then writes, where S3 does both at once.
                    let is_conditional = request.headers().contains_key("if-none-match");
                    let _turn =
                        OptionFuture::from(is_conditional.then(|| control.conditions.lock())).await;
                    return Service::call(&service, request).await;
                };
                Ok(hyper::Response::builder()
                    .status(status)
                    .body(s3s::Body::empty())
                    .unwrap())
            }
        });

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                socket.set_nodelay(true).unwrap();
                let connection = Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(socket), handler.clone())
                    .into_owned();
                tokio::spawn(connection);
            }
        });
        Self { endpoint, control }
    }

    pub(crate) fn client(&self, bucket: &str) -> AmazonS3 {
        self.builder(bucket).build().unwrap()
    }

    pub(crate) fn builder(&self, bucket: &str) -> AmazonS3Builder {
        AmazonS3Builder::new()
            .with_endpoint(&self.endpoint)
            .with_allow_http(true)
            .with_bucket_name(bucket)
            .with_access_key_id(ACCESS_KEY)
            .with_secret_access_key(SECRET_KEY)
    }
}
