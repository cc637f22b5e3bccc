//! Keeps credentials out of a store's errors, which quote its replies. A reply can echo the request.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions,
    Result, UploadPart,
};
use percent_encoding::percent_decode_str;
use regex::{Captures, Regex};
use url::form_urlencoded::byte_serialize;

use crate::error::Retold;

/// A shorter value is a placeholder, and would be found in many an innocent word.
const SHORTEST_SECRET: usize = 4;

/// The secrets that a store is known to hold, longest first, in each way that they may be spelled.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Arc<[String]>);

impl Secrets {
    /// Those among a store's `options`, by their names, and among the environment's variables.
    #[cfg_attr(not(any(feature = "cloud", test)), expect(dead_code))]
    pub(crate) fn among(options: &[(String, String)]) -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let name = name.into_string().ok()?.to_lowercase();
            let is_of_a_store = ["aws_", "google_", "azure_", "dpp_catalog_"]
                .iter()
                .any(|p| name.starts_with(p));
            Some((name, value.into_string().ok()?)).filter(|_| is_of_a_store)
        });
        let mut spellings = vec![];
        for (name, value) in options.iter().cloned().chain(variables) {
            if ["secret", "key", "token", "password", "sas"]
                .iter()
                .any(|word| name.contains(word))
            {
                let value = value.trim();
                let decoded = percent_decode_str(value).decode_utf8_lossy().into_owned();
                spellings.extend([
                    value.to_owned(),
                    byte_serialize(value.as_bytes()).collect(),
                    decoded,
                ]);
            }
        }
        spellings.retain(|secret| secret.len() >= SHORTEST_SECRET);
        spellings.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(spellings.into())
    }

    /// `error`, of the same kind, without secrets.
    pub(crate) fn remove_from(&self, mut error: Error) -> Error {
        if let Error::Generic { source, .. }
        | Error::NotFound { source, .. }
        | Error::NotSupported { source }
        | Error::AlreadyExists { source, .. }
        | Error::Precondition { source, .. }
        | Error::NotModified { source, .. }
        | Error::PermissionDenied { source, .. }
        | Error::Unauthenticated { source, .. } = &mut error
        {
            let text = source.to_string();
            let clean = self.remove_from_text(&text);
            if clean != text {
                *source = Box::new(Retold::of(source.as_ref(), clean));
            }
        }
        error
    }

    /// Credentials that a store fetches for itself are not known here. So of a reply in XML only
    /// the code and the explanation are kept, and whatever follows a telling name is hidden.
    pub(crate) fn remove_from_text(&self, text: &str) -> String {
        static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            let named = r#"(?i)((?:[?&]sig|signature|credential|[-_]token)["']?\s*[=:]\s*["']?|bearer )[^\s&,"'<)]+"#;
            [r"<([\w-]+)>[^<]+", named, r"(://[^/\s:@]*:)[^/\s]*@"]
                .map(|p| Regex::new(p).expect("the pattern is valid"))
        });
        let text = PATTERNS[0].replace_all(text, |element: &Captures| match &element[1] {
            "Code" | "Message" | "Details" | "Endpoint" | "Region" | "RequestId" | "title" => {
                element[0].to_owned()
            }
            name => format!("<{name}>***"),
        });
        let text = PATTERNS[1].replace_all(&text, "${1}***");
        let text = PATTERNS[2].replace_all(&text, "${1}***@").into_owned();
        self.0
            .iter()
            .fold(text, |text, secret| text.replace(secret, "***"))
    }
}

/// A store, or one of its uploads, whose errors hold no secrets.
pub(crate) struct WithoutSecrets<T>(pub(crate) T, pub(crate) Secrets);

impl<T> WithoutSecrets<T> {
    fn clean(&self) -> impl Fn(Error) -> Error + use<T> {
        let secrets = self.1.clone();
        move |error| secrets.remove_from(error)
    }
}

impl<T> fmt::Debug for WithoutSecrets<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithoutSecrets").finish_non_exhaustive()
    }
}

impl<T: ObjectStore> fmt::Display for WithoutSecrets<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

#[async_trait]
impl<T: ObjectStore> ObjectStore for WithoutSecrets<T> {
    async fn put_opts(&self, path: &Path, data: PutPayload, opts: PutOptions) -> Result<PutResult> {
        self.0
            .put_opts(path, data, opts)
            .await
            .map_err(self.clean())
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let upload = self.0.put_multipart_opts(path, options).await;
        Ok(Box::new(WithoutSecrets(
            upload.map_err(self.clean())?,
            self.1.clone(),
        )))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let mut result = self.0.get_opts(path, options).await.map_err(self.clean())?;
        // A body that breaks off is asked for again, and that request can be refused too.
        result.payload = match result.payload {
            GetResultPayload::Stream(body) => {
                GetResultPayload::Stream(body.map_err(self.clean()).boxed())
            }
            file => file,
        };
        Ok(result)
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.0.get_ranges(path, ranges).await.map_err(self.clean())
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(paths).map_err(self.clean()).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix).map_err(self.clean()).boxed()
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0
            .list_with_offset(prefix, offset)
            .map_err(self.clean())
            .boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0
            .list_with_delimiter(prefix)
            .await
            .map_err(self.clean())
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0
            .copy_opts(from, to, options)
            .await
            .map_err(self.clean())
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.0
            .rename_opts(from, to, options)
            .await
            .map_err(self.clean())
    }
}

#[async_trait]
impl MultipartUpload for WithoutSecrets<Box<dyn MultipartUpload>> {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.0.put_part(data).map_err(self.clean()).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.0.complete().await.map_err(self.clean())
    }

    async fn abort(&mut self) -> Result<()> {
        self.0.abort().await.map_err(self.clean())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_and_unknown_secrets_go_and_the_cause_stays() {
        let secrets = Secrets::among(&[("aws_session_token".into(), "a/b+hush".into())]);
        for reply in [
            "<Error><Code>Expired</Code><Token-0>hush</Token-0></Error>",
            "<Code>Expired</Code><Message>a%2Fb%2Bhush is old</Message>",
            "Expired: x-amz-security-token: hush",
            r#"{"error": "Expired", "access_token": "hush"}"#,
            "Expired: GET http://me:a@hush@host:9000/a",
            "Expired: GET https://host/a?sv=1&sig=hush",
        ] {
            let error = Error::NotFound {
                path: "a".into(),
                source: reply.into(),
            };
            let error = secrets.remove_from(error);
            let text = format!("{error} {error:?}");
            assert!(text.contains("Expired") && !text.contains("hush"), "{text}");
            assert!(matches!(error, Error::NotFound { .. }));
        }
    }
}
