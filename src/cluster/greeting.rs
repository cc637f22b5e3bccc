//! Lets a caller know its worker on loopback, where there is no TLS and any user may have taken the port.
//!
//! Before anything else, the caller sends a random challenge. The worker answers with a keyed hash of that and of the
//! address at which it was reached. So a stranger cannot pass the challenge on to a real worker at another port.

use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use hmac::{Hmac, KeyInit, Mac};
use hyper_util::rt::TokioIo;
use sha2::Sha256;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::codegen::Service;
use tonic::codegen::http::{HeaderValue, Uri};
use uuid::Uuid;

/// Neither HTTP/2 nor TLS begins with its first byte.
const GREETING: &[u8; 8] = b"dpp who?";
const CHALLENGE_BYTES: usize = 16;

fn proof(secret: &HeaderValue, challenge: &[u8], worker: SocketAddr) -> io::Result<Hmac<Sha256>> {
    let hash = Hmac::<Sha256>::new_from_slice(secret.as_bytes())
        .map_err(|error| io::Error::other(error.to_string()))?;
    Ok(hash.chain_update(challenge).chain_update(format!(
        "{} {}",
        worker.ip().to_canonical(),
        worker.port()
    )))
}

/// Answers the greeting, if the caller begins with one.
pub(super) async fn answer(mut caller: TcpStream, secret: HeaderValue) -> io::Result<TcpStream> {
    let mut first = [0];
    if caller.peek(&mut first).await? == 1 && first[0] == GREETING[0] {
        let mut greeting = [0; GREETING.len() + CHALLENGE_BYTES];
        caller.read_exact(&mut greeting).await?;
        let proof = proof(&secret, &greeting, caller.local_addr()?)?;
        caller.write_all(&proof.finalize().into_bytes()).await?;
    }
    Ok(caller)
}

/// Makes connections to workers that have shown that they hold this secret. A connection that is made again shows it again.
pub(super) struct Greeter(pub(super) HeaderValue);

impl Service<Uri> for Greeter {
    type Response = TokioIo<TcpStream>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, url: Uri) -> Self::Future {
        let secret = self.0.clone();
        Box::pin(async move {
            let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
            let mut worker = TcpStream::connect((host, url.port_u16().unwrap_or(80))).await?;
            worker.set_nodelay(true)?;
            let greeting = [&GREETING[..], Uuid::new_v4().as_bytes()].concat();
            let mut given = [0; 32];
            worker.write_all(&greeting).await?;
            let silent = |error: io::Error| {
                io::Error::new(
                    error.kind(),
                    format!("It did not answer: {error}. If it serves TLS, use https"),
                )
            };
            worker.read_exact(&mut given).await.map_err(silent)?;
            match proof(&secret, &greeting, worker.peer_addr()?)?.verify_slice(&given) {
                Ok(()) => Ok(TokioIo::new(worker)),
                Err(_) => Err(io::Error::new(
                    io::ErrorKind::InvalidData,
                    "It has another secret, or is no worker. Give every process the same one, in DPP_WORKER_SECRET or --secret-file. \
                     For a port that is forwarded, use TLS or pass --trusted-network",
                )),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_greeting_that_is_passed_on_to_another_port_proves_nothing() {
        let secret = HeaderValue::from_static("the-secret-of-the-tests");
        let (worker, relay) = (
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
        );
        let (direct, relayed, own) = (
            worker.local_addr().unwrap(),
            relay.local_addr().unwrap(),
            secret.clone(),
        );
        tokio::spawn(async move {
            while let Ok((caller, _)) = worker.accept().await {
                answer(caller, own.clone()).await.unwrap();
            }
        });
        tokio::spawn(async move {
            let (mut caller, mut worker) = (
                relay.accept().await.unwrap().0,
                TcpStream::connect(direct).await.unwrap(),
            );
            tokio::io::copy_bidirectional(&mut caller, &mut worker).await
        });
        for (address, expected) in [(direct, None), (relayed, Some(io::ErrorKind::InvalidData))] {
            let greeted = Greeter(secret.clone())
                .call(format!("http://{address}").parse().unwrap())
                .await;
            assert_eq!(greeted.err().map(|error| error.kind()), expected);
        }
    }
}
