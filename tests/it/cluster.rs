//! A worker's guard, route by route.

use datafusion_dpp::Cluster;
use tonic::Code;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::Request;
use tonic::transport::Endpoint;

const SECRET: &str = "the-secret-of-the-tests";

#[tokio::test]
async fn every_route_wants_the_secret() {
    let cluster = Cluster::with_secret(SECRET).unwrap();
    assert!(!format!("{cluster:?}").contains(SECRET));
    let worker = cluster.listen("127.0.0.1:0").await.unwrap();
    let url = worker.url();
    tokio::spawn(worker.serve(Default::default(), |session| session));
    let mut channel = Endpoint::from_shared(url).unwrap().connect().await.unwrap();
    for route in ["CoordinatorChannel", "ExecuteTask", "GetWorkerInfo"] {
        for given in [None, Some(""), Some(&SECRET[1..]), Some(SECRET)] {
            let request = Request::post(format!("/worker.WorkerService/{route}"))
                .header("content-type", "application/grpc");
            let request = given.iter().fold(request, |request, secret| {
                request.header("authorization", format!("Bearer {secret}"))
            });
            std::future::poll_fn(|cx| channel.poll_ready(cx))
                .await
                .unwrap();
            let reply = channel
                .call(request.body(Body::empty()).unwrap())
                .await
                .unwrap();
            let code = tonic::Status::from_header_map(reply.headers()).map(|status| status.code());
            assert_ne!(code, Some(Code::Unimplemented), "{route}");
            assert_eq!(
                code == Some(Code::Unauthenticated),
                given != Some(SECRET),
                "{route} {given:?}"
            );
        }
    }
}
