//! What a process needs to call a cluster's workers, or to be one.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use datafusion::common::{Result, config_datafusion_err};
use tonic::codegen::http::HeaderValue;
use tonic::transport::{Certificate, Identity};

use super::secret;

/// A silent peer is asked for a sign of life after this long.
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(3);
/// It counts as dead if it takes this long to answer, or to accept a connection.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
pub(super) const SECRET_HEADER: &str = "authorization";

/// The secret and the certificates of a cluster. Its coordinators and its workers each make one.
///
/// A worker serves only callers that hold the secret. A dead or silent worker fails a query within 30 s.
///
/// ```
/// # use datafusion_dpp::datafusion::{self, execution::SessionStateBuilder};
/// # use datafusion_dpp::{Cluster, SessionStateBuilderExt};
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// let cluster = Cluster::with_secret("what-no-one-else-knows")?;
/// let worker = cluster.listen("127.0.0.1:0").await?;
/// let urls = [worker.url()];
/// tokio::spawn(worker.serve(Default::default(), |session| session));
///
/// let state = SessionStateBuilder::new().with_default_features().with_workers(&cluster, &urls)?.build();
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Cluster {
    pub(super) secret: HeaderValue,
    /// A worker's certificate with its key, and by itself.
    pub(super) identity: Option<(Identity, Certificate)>,
    pub(super) authority: Option<Certificate>,
    pub(super) trusts_network: bool,
}

impl Cluster {
    /// Takes the secret from `DPP_WORKER_SECRET`, or from the file that `DPP_WORKER_SECRET_FILE` names.
    ///
    /// With neither, it is in `~/.dpp_worker_secret`, which is made if need be. Only its owner can read that,
    /// so one user's processes on one machine need no set-up.
    pub fn from_environment() -> Result<Self> {
        match (
            std::env::var_os("DPP_WORKER_SECRET"),
            std::env::var_os("DPP_WORKER_SECRET_FILE"),
        ) {
            (Some(secret), _) => Self::with_secret(secret.to_string_lossy()),
            (None, Some(path)) => Self::with_secret_file(path),
            (None, None) => Self::with_secret(secret::of_this_user()?),
        }
    }

    /// Fails if `secret` has fewer than 16 characters.
    pub fn with_secret(secret: impl AsRef<str>) -> Result<Self> {
        let header = HeaderValue::try_from(format!("Bearer {}", secret::checked(secret.as_ref())?));
        let mut secret =
            header.map_err(|error| config_datafusion_err!("The secret cannot be sent: {error}"))?;
        secret.set_sensitive(true);
        Ok(Self {
            secret,
            identity: None,
            authority: None,
            trusts_network: false,
        })
    }

    /// Fails if every user can read the file.
    pub fn with_secret_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::with_secret(secret::in_file(path.as_ref())?)
    }

    /// Makes a worker serve TLS, with a certificate chain and its private key in PEM files.
    pub fn with_certificate(
        mut self,
        certificate: impl AsRef<Path>,
        key: impl AsRef<Path>,
    ) -> Result<Self> {
        let certificate = read(certificate.as_ref())?;
        self.identity = Some((
            Identity::from_pem(&certificate, read(key.as_ref())?),
            Certificate::from_pem(certificate),
        ));
        Ok(self)
    }

    /// Trusts only the workers whose certificates come from an authority in this PEM file, in place of the
    /// system's. Workers call each other, so they need it too.
    pub fn with_authority(mut self, certificate: impl AsRef<Path>) -> Result<Self> {
        self.authority = Some(Certificate::from_pem(read(certificate.as_ref())?));
        Ok(self)
    }

    /// Lets the secret and the rows cross the network without TLS. Otherwise they may only on loopback.
    pub fn with_trusted_network(mut self, is_trusted: bool) -> Self {
        self.trusts_network = is_trusted;
        self
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|error| config_datafusion_err!("Cannot read {}: {error}", path.display()))
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").finish_non_exhaustive()
    }
}
