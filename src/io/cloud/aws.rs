//! How the user is logged in to AWS: options first, then variables, and then the files of AWS's own tools.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileSet};
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region, imds};
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_runtime::env_config::property::PropertiesKey;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use object_store::aws::{
    AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential, AwsCredentialProvider,
    resolve_bucket_region,
};
use object_store::{ClientConfigKey, ClientOptions, CredentialProvider, Error};

use super::region::ToldRegion;
use super::renewed::Renewed;
use crate::error::{Retold, with_causes};

pub(super) const PROFILE: &str = "aws_profile";

/// Credentials without an expiry are read again after this long, since their file may be rewritten.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(900);
const PATIENCE: Duration = Duration::from_secs(60);

const NO_CREDENTIALS: &str = "No AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, name a \
    profile in AWS_PROFILE, run `aws sso login`, or give the machine a role. For a public bucket, pass --anonymous \
    to dpp, or set the option skip_signature";

pub(crate) struct AwsLogin {
    settings: AmazonS3Builder,
    /// Whether the user set `allow_http`. If not, an `http://` endpoint allows it.
    has_http_setting: bool,
    profiles: ProfileSet,
    /// `None` if `settings` have credentials, or say where `object_store` gets them.
    chain: Option<Arc<Chain>>,
}

impl AwsLogin {
    pub(super) async fn load(options: &[(String, String)]) -> Result<Self, String> {
        let profile = options
            .iter()
            .rfind(|(key, _)| key == PROFILE)
            .map(|(_, name)| name.clone());
        let options = Vec::from_iter(
            options
                .iter()
                .filter_map(|(key, value)| Some((key.parse::<Key>().ok()?, value))),
        );
        let is_option = |wanted| options.iter().any(|(key, _)| *key == wanted);
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let name = name.to_str().filter(|name| name.starts_with("AWS_"))?;
            Some((
                name.to_ascii_lowercase().parse().ok()?,
                value.into_string().ok().filter(|v| !v.is_empty())?,
            ))
        });
        // A variable must not defeat an option of another name.
        let variables = variables.filter(|(key, _)| match key {
            Key::AccessKeyId | Key::SecretAccessKey | Key::Token => {
                profile.is_none() && !is_option(Key::AccessKeyId)
            }
            Key::S3Endpoint => !is_option(Key::Endpoint),
            _ => true,
        });
        let all = Vec::from_iter(
            variables.chain(options.iter().map(|(key, value)| (*key, (*value).clone()))),
        );
        let has_http_setting = all
            .iter()
            .any(|(key, _)| *key == Key::Client(ClientConfigKey::AllowHttp));
        let settings = all
            .into_iter()
            .fold(AmazonS3Builder::new(), |builder, (key, value)| {
                builder.with_config(key, value.trim())
            });
        // `object_store` panics on these.
        let is_header = |key| {
            settings
                .get_config_value(&key)
                .is_none_or(|value| !value.contains(char::is_control))
        };
        if ![Key::AccessKeyId, Key::Token, Key::Region]
            .into_iter()
            .all(is_header)
        {
            return Err(
                "The access key, the session token or the region has a control character"
                    .to_owned(),
            );
        }

        let is_set = |key| {
            settings
                .get_config_value(&key)
                .is_some_and(|value| value != "false")
        };
        let sources = [
            Key::WebIdentityTokenFile,
            Key::ContainerCredentialsRelativeUri,
            Key::ContainerCredentialsFullUri,
        ];
        let needs_chain = ![
            Key::AccessKeyId,
            Key::SecretAccessKey,
            Key::MetadataEndpoint,
            Key::ImdsV1Fallback,
            Key::SkipSignature,
        ]
        .into_iter()
        .any(is_set)
            && !sources.into_iter().any(is_option);
        let (disk, variables, files) = Default::default();
        let profiles = match aws_config::profile::load(
            &disk,
            &variables,
            &files,
            Some(selected_profile(profile.as_deref()).into()),
        )
        .await
        {
            Err(error) if needs_chain => {
                return Err(format!(
                    "AWS's configuration is invalid: {}",
                    with_causes(&error)
                ));
            }
            profiles => profiles.unwrap_or_default(),
        };
        // The chain would go on to the machine's own role, which is another identity.
        let selected = profiles.selected_profile();
        if needs_chain && selected != "default" && profiles.get_profile(selected).is_none() {
            return Err(format!("AWS's configuration has no profile '{selected}'"));
        }
        let mut login = Self {
            settings,
            has_http_setting,
            profiles,
            chain: None,
        };
        let region = login.region().unwrap_or_else(|| "us-east-1".to_owned());
        login.chain = needs_chain.then(|| {
            Arc::new(Chain {
                profile,
                region,
                current: Renewed::default(),
            })
        });
        Ok(login)
    }

    #[cfg(feature = "catalogs")]
    pub(super) fn is_anonymous(&self) -> bool {
        self.settings
            .get_config_value(&Key::SkipSignature)
            .is_some_and(|value| value != "false")
    }

    pub(crate) fn region(&self) -> Option<String> {
        self.settings
            .get_config_value(&Key::Region)
            .or_else(|| Some(self.profiles.get("region")?.to_owned()))
    }

    /// Where a `service`, such as `s3`, is served in place of AWS.
    pub(crate) fn endpoint(&self, service: &str) -> Option<String> {
        let own = match service {
            "s3" => self.settings.get_config_value(&Key::S3Endpoint),
            _ => std::env::var(format!("AWS_ENDPOINT_URL_{}", service.to_uppercase())).ok(),
        };
        let in_profile = || {
            let section = PropertiesKey::builder()
                .section_key("services")
                .section_name(self.profiles.get("services")?);
            let key = section
                .property_name(service)
                .sub_property_name("endpoint_url")
                .build()
                .ok()?;
            self.profiles.other_sections().get(&key).cloned()
        };
        own.or_else(|| self.settings.get_config_value(&Key::Endpoint))
            .or_else(in_profile)
            .or_else(|| Some(self.profiles.get("endpoint_url")?.to_owned()))
    }

    /// The proxy, the timeouts and the like.
    pub(crate) fn client_options(&self) -> ClientOptions {
        use ClientConfigKey::*;
        let keys = [
            AllowInvalidCertificates,
            ConnectTimeout,
            ProxyUrl,
            ProxyCaCertificate,
            ProxyExcludes,
            Timeout,
        ];
        let known = keys
            .into_iter()
            .filter_map(|key| Some((key, self.settings.get_config_value(&Key::Client(key))?)));
        known.fold(ClientOptions::new(), |options, (key, value)| {
            options.with_config(key, value)
        })
    }

    #[cfg(feature = "catalogs")]
    pub(crate) fn credentials(&self) -> object_store::Result<AwsCredentialProvider> {
        let [key_id, secret_key, token] = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token]
            .map(|key| self.settings.get_config_value(&key));
        // Building a store reads the system's certificates, which takes as long as a request.
        if let Some((key_id, secret_key)) = key_id.zip(secret_key) {
            return Ok(Arc::new(object_store::StaticCredentialProvider::new(
                AwsCredential {
                    key_id,
                    secret_key,
                    token,
                },
            )));
        }
        match &self.chain {
            Some(chain) => Ok(Arc::clone(chain) as _),
            None => Ok(Arc::clone(
                self.settings
                    .clone()
                    .with_bucket_name("any")
                    .build()?
                    .credentials(),
            )),
        }
    }

    pub(super) async fn bucket(
        &self,
        name: &str,
        told: &ToldRegion,
    ) -> object_store::Result<AmazonS3> {
        let mut builder = self
            .settings
            .clone()
            .with_bucket_name(name)
            // We delete one file at a time, and some stores have no request for many.
            .with_disable_bulk_delete(true);
        if let Some(chain) = &self.chain {
            chain.get_credential().await?;
            builder = builder.with_credentials(Arc::clone(chain) as AwsCredentialProvider);
        }
        let mut region = told.get().or_else(|| self.region());
        // The lookup asks AWS itself, and knows nothing of China or the government's regions.
        let is_apart = region
            .as_ref()
            .is_some_and(|name| name.starts_with("cn-") || name.starts_with("us-gov"));
        if let Some(endpoint) = self.endpoint("s3") {
            let is_web = ["http://", "https://"]
                .iter()
                .any(|scheme| endpoint.starts_with(scheme));
            if !is_web
                || url::Url::parse(&endpoint).is_err()
                || endpoint.parse::<http::Uri>().is_err()
            {
                let source = "The endpoint must be a URL such as https://host:9000".into();
                return Err(Error::Generic {
                    store: "S3",
                    source,
                });
            }
            if endpoint.starts_with("http://") && !self.has_http_setting {
                builder = builder.with_allow_http(true);
            }
            builder = builder.with_config(Key::S3Endpoint, endpoint);
        } else if self.settings.get_config_value(&Key::Region).is_none()
            && !is_apart
            && told.get().is_none()
        {
            region = match (
                resolve_bucket_region(name, &self.client_options()).await,
                region,
            ) {
                (Err(_), Some(of_profile)) => Some(of_profile),
                (found, _) => Some(found?),
            };
        }
        let builder = builder.with_http_connector(told.connector(region.clone()));
        match region {
            Some(region) => builder.with_region(region).build(),
            None => builder.build(),
        }
    }
}

/// Profiles, single sign-on, `credential_process`, assumed roles, and the roles of containers and machines.
struct Chain {
    /// A profile that an option names. It is then the only source.
    profile: Option<String>,
    region: String,
    current: Renewed<Arc<AwsCredential>, Retold>,
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chain").finish_non_exhaustive()
    }
}

#[async_trait]
impl CredentialProvider for Chain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let current = self
            .current
            .get(|| fetch(self.profile.clone(), Region::new(self.region.clone())));
        current.await.map_err(not_logged_in)
    }
}

/// The library would look for a profile without a name if the variable is empty.
fn selected_profile(option: Option<&str>) -> String {
    let named = option
        .map(str::to_owned)
        .or_else(|| std::env::var("AWS_PROFILE").ok());
    named
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "default".to_owned())
}

pub(super) fn not_logged_in(cause: impl Into<Retold>) -> Error {
    Error::Unauthenticated {
        path: "AWS".to_owned(),
        source: Box::new(cause.into()),
    }
}

async fn fetch(
    profile: Option<String>,
    region: Region,
) -> Result<(Arc<AwsCredential>, Option<Duration>), Retold> {
    let client =
        aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::AwsLc));
    let config = ProviderConfig::without_region()
        .with_behavior_version(Some(BehaviorVersion::latest()))
        .with_http_client(client.build_https())
        .with_region(Some(region.clone()));
    let ask = async {
        if let Some(name) = profile {
            let provider = ProfileFileCredentialsProvider::builder()
                .configure(&config)
                .profile_name(name);
            return provider.build().provide_credentials().await;
        }
        // Off AWS, each attempt at the machine's role waits for a second.
        let machine = imds::Client::builder()
            .configure(&config)
            .max_attempts(1)
            .build();
        let chain = DefaultCredentialsChain::builder()
            .configure(config.clone())
            .region(region)
            .profile_name(&selected_profile(None))
            .imds_client(machine);
        chain.build().await.provide_credentials().await
    };
    let found = match tokio::time::timeout(PATIENCE, Box::pin(ask)).await {
        Ok(Ok(found)) => found,
        Ok(Err(CredentialsError::CredentialsNotLoaded(_))) => {
            return Err(NO_CREDENTIALS.to_owned().into());
        }
        Ok(Err(error)) => {
            let cause = with_causes(&error);
            // The machine's role is the last resort, and other clouds answer at its address too.
            return Err(match cause.contains("IMDS") {
                true => format!("{NO_CREDENTIALS}: {cause}").into(),
                false => Retold::of(&error, format!("Cannot log in to AWS: {cause}")),
            });
        }
        Err(late) => {
            let text = format!("Logging in to AWS timed out after {PATIENCE:?}");
            return Err(Retold::of(&std::io::Error::from(late), text));
        }
    };
    let lifetime = found
        .expiry()
        .map(|end| end.duration_since(SystemTime::now()).unwrap_or_default());
    let credential = AwsCredential {
        key_id: found.access_key_id().to_owned(),
        secret_key: found.secret_access_key().to_owned(),
        token: found.session_token().map(str::to_owned),
    };
    // `object_store` panics on a value that cannot be a header.
    if credential
        .token
        .iter()
        .chain([&credential.key_id])
        .any(|part| part.contains(char::is_control))
    {
        return Err("The AWS credentials contain a control character"
            .to_owned()
            .into());
    }
    Ok((
        Arc::new(credential),
        Some(lifetime.unwrap_or(DEFAULT_LIFETIME)),
    ))
}
