//! The credentials that sign requests to S3.
//!
//! The caller names one source. Nothing here falls back to another, so no metadata service is
//! contacted that the user has not asked for.

use std::fmt;
use std::sync::Arc;

use hbuild_core::{Error, Result};
use object_store::aws::AmazonS3ConfigKey as Key;
use object_store::aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector};
use object_store::{ClientOptions, RetryConfig, StaticCredentialProvider};

/// Where the credentials for S3 come from.
#[derive(Clone)]
#[allow(missing_docs, reason = "each field holds the AWS_ variable of its name")]
pub enum AwsLogin {
    /// Keys that are at hand.
    Keys { access_key_id: String, secret_access_key: String, session_token: Option<String> },
    /// A token of OpenID Connect, which STS exchanges for keys.
    WebIdentity { token_file: String, role_arn: String, sts_endpoint: Option<String> },
    /// The role of an ECS task.
    Task { relative_uri: String },
    /// The role of an EKS pod.
    Pod { full_uri: String, token_file: String },
    /// The role of an EC2 instance, from its metadata service.
    Instance { endpoint: Option<String> },
}

impl AwsLogin {
    /// Where the user has set it, for messages.
    pub fn source(&self) -> &'static str {
        match self {
            Self::Keys { .. } => "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            Self::WebIdentity { .. } => "AWS_WEB_IDENTITY_TOKEN_FILE",
            Self::Task { .. } => "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
            Self::Pod { .. } => "AWS_CONTAINER_CREDENTIALS_FULL_URI",
            Self::Instance { .. } => "the instance's metadata service",
        }
    }

    /// What fetches the credentials when they are first needed, and again before they expire.
    ///
    /// `http_client` is given the URL of STS. The other services are on this machine or its own link,
    /// in plain HTTP and behind no proxy, so for those it is given nothing.
    pub(crate) fn provider(
        &self,
        region: &str,
        http_client: impl FnOnce(Option<&str>) -> Result<reqwest::Client>,
    ) -> Result<AwsCredentialProvider> {
        let builder = AmazonS3Builder::new();
        let (builder, client) = match self.clone() {
            Self::Keys { access_key_id, secret_access_key, session_token } => {
                let keys = AwsCredential {
                    key_id: access_key_id,
                    secret_key: secret_access_key,
                    token: session_token,
                };
                return match fits_headers(&keys) {
                    true => Ok(Arc::new(StaticCredentialProvider::new(keys))),
                    false => Err(Error::input(
                        "AWS_ACCESS_KEY_ID or AWS_SESSION_TOKEN holds a character that cannot go \
                         in a header",
                    )
                    .with_hint("set each to one word of printable ASCII")),
                };
            }
            Self::WebIdentity { token_file, role_arn, sts_endpoint } => {
                let sts =
                    sts_endpoint.unwrap_or_else(|| format!("https://sts.{region}.amazonaws.com"));
                let builder = builder
                    .with_config(Key::WebIdentityTokenFile, token_file)
                    .with_config(Key::RoleArn, role_arn)
                    .with_config(Key::RoleSessionName, "hbuild")
                    .with_config(Key::StsEndpoint, &sts);
                (builder, http_client(Some(&sts))?)
            }
            Self::Task { relative_uri } => {
                let key = Key::ContainerCredentialsRelativeUri;
                (builder.with_config(key, relative_uri), http_client(None)?)
            }
            Self::Pod { full_uri, token_file } => {
                let builder = builder
                    .with_config(Key::ContainerCredentialsFullUri, full_uri)
                    .with_config(Key::ContainerAuthorizationTokenFile, token_file);
                (builder, http_client(None)?)
            }
            Self::Instance { endpoint: Some(endpoint) } => {
                (builder.with_metadata_endpoint(endpoint), http_client(None)?)
            }
            Self::Instance { endpoint: None } => (builder, http_client(None)?),
        };
        // The library offers its providers only as part of a client for some bucket.
        let unused = builder
            .with_bucket_name("unused")
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_http_connector(Connector(client))
            .build()
            .map_err(|_| Error::input(format!("cannot use {}", self.source())))?;
        Ok(unused.credentials().clone())
    }
}

impl fmt::Debug for AwsLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.source())
    }
}

/// Whether the parts of `keys` that are sent can be. The library's signer panics on others.
pub fn fits_headers(keys: &AwsCredential) -> bool {
    let mut sent = [&keys.key_id].into_iter().chain(&keys.token);
    sent.all(|text| text.bytes().all(|byte| byte.is_ascii_graphic()))
}

#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}
