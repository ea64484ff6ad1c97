//! S3, as a dialect of HTTP: requests are signed, and errors have a code.
//!
//! The library's own client would hold each upload in memory, follow redirects, and retry by rules of
//! its own, so only its signer and its sources of credentials are used.

use std::sync::Arc;

use async_trait::async_trait;
use hbuild_core::Result;
use http::HeaderName;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpRequest, HttpRequestBody};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Request;

use super::http::{Dialect, Http, Refusal, between, client, header};
use super::storage::Failure;
use crate::address::join;
use crate::warnings::{Topic, Warnings, root_cause};
use crate::{AwsLogin, Bucket, Server, Settings, aws};

/// What a signed path must have escaped.
const IN_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');
const BUCKET_REGION: HeaderName = HeaderName::from_static("x-amz-bucket-region");

pub struct S3 {
    region: String,
    /// Without one, requests are not signed, as for a public bucket.
    signer: Option<Signer>,
    warnings: Arc<Warnings>,
}

struct Signer {
    provider: AwsCredentialProvider,
    /// Where the credentials come from.
    source: &'static str,
}

pub fn open(bucket: &Bucket, settings: &Settings, warnings: &Arc<Warnings>) -> Result<Http<S3>> {
    let region = bucket.region.clone().unwrap_or_else(|| "us-east-1".to_owned());
    let mut signer = None;
    if let Some(login) = &settings.credentials.aws {
        // A request holds only a signature by the secret key, but it holds a session's token itself.
        let sends_token = !matches!(login, AwsLogin::Keys { session_token: None, .. });
        if sends_token && bucket.endpoint.as_ref().is_some_and(Server::is_exposed) {
            warnings.once(Topic::Unencrypted, "gets a session token unencrypted: use https://");
        }
        let provider = login.provider(&region, |url| client(url, settings, warnings))?;
        signer = Some(Signer { provider, source: login.source() });
    }
    let base = base_url(bucket, &region);
    Http::new(base, S3 { region, signer, warnings: warnings.clone() }, settings, warnings)
}

fn base_url(Bucket { name, prefix, endpoint, .. }: &Bucket, region: &str) -> String {
    // Amazon's certificate covers one label before its own name, and a host name has no capitals.
    let is_label = !name.contains(|c: char| c == '.' || c == '_' || c.is_ascii_uppercase());
    let root = match endpoint {
        Some(endpoint) => format!("{}/{name}", endpoint.url()),
        None if is_label => format!("https://{name}.s3.{region}.amazonaws.com"),
        None => format!("https://s3.{region}.amazonaws.com/{name}"),
    };
    join(&root, &utf8_percent_encode(prefix, IN_PATH).to_string())
}

#[async_trait]
impl Dialect for S3 {
    async fn authorize(&self, request: &mut Request) -> Result<(), Failure> {
        let Some(Signer { provider, source }) = &self.signer else { return Ok(()) };
        let keys = provider.get_credential().await.map_err(|cause| {
            // A status may be followed by the service's page, which can repeat a token.
            let cause = root_cause(&cause).split(": ").take(2).collect::<Vec<_>>().join(": ");
            Failure::Cut(format!("no credentials from {source}: {}", self.warnings.quote(&cause)))
        })?;
        let unusable = || Failure::Unusable(format!("cannot be used with what {source} gave"));
        if !aws::fits_headers(&keys) {
            return Err(unusable());
        }
        let mut signed = HttpRequest::new(HttpRequestBody::empty());
        *signed.method_mut() = request.method().clone();
        *signed.uri_mut() = request.url().as_str().parse().map_err(|_| unusable())?;
        // Readers check all content themselves, so it need not be read twice to be signed.
        let authorizer = AwsAuthorizer::new(&keys, "s3", &self.region).with_sign_payload(false);
        authorizer.try_authorize(&mut signed, None).map_err(|_| unusable())?;
        request.headers_mut().extend(signed.into_parts().0.headers);
        Ok(())
    }

    fn interpret(&self, refusal: &Refusal) -> Option<Failure> {
        let response = refusal.response;
        if let Some(region) = header(response, BUCKET_REGION).filter(|it| *it != self.region)
            && matches!(response.status().as_u16(), 301 | 400)
        {
            let region = self.warnings.quote(region);
            return Some(Failure::Unusable(format!(
                "is in another region: set AWS_REGION to {region}"
            )));
        }
        let cause = self.cause(refusal);
        Some(match code(refusal)? {
            "NoSuchBucket" => Failure::Unusable("does not exist: make the bucket first".to_owned()),
            "AuthorizationHeaderMalformed" | "PermanentRedirect" => Failure::Unusable(format!(
                "is not in the region {} ({cause}): set AWS_REGION",
                self.region
            )),
            "ExpiredToken" | "InvalidToken" => {
                Failure::Denied(format!("{} ({cause})", self.denial()))
            }
            // Without that right, S3 denies the reading of an object that is not there.
            "AccessDenied" if self.signer.is_some() => Failure::Denied(format!(
                "{} ({cause}; reading takes s3:GetObject and s3:ListBucket, and writing s3:PutObject)",
                self.denial()
            )),
            "EntityTooLarge" => Failure::TooLarge,
            "RequestTimeout" => Failure::Faulty(cause),
            _ => return None,
        })
    }

    /// The status and the code. The rest of the page can repeat the request's credentials.
    fn cause(&self, refusal: &Refusal) -> String {
        let status = refusal.response.status();
        code(refusal).map_or_else(|| status.to_string(), |code| format!("{status}: {code}"))
    }

    fn denial(&self) -> String {
        match &self.signer {
            Some(signer) => format!("refused the credentials from {}", signer.source),
            None => "wants credentials, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".into(),
        }
    }
}

fn code<'a>(refusal: &Refusal<'a>) -> Option<&'a str> {
    let code = between(refusal.page, "<Code>", "</Code>");
    code.filter(|code| code.len() <= 64 && code.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Address;

    #[test]
    fn amazons_buckets_are_hosts_where_a_certificate_can_cover_them() {
        for (address, url) in [
            ("s3://ci", "https://ci.s3.eu-west-1.amazonaws.com"),
            ("s3://ci/a b/c+d/", "https://ci.s3.eu-west-1.amazonaws.com/a%20b/c%2Bd"),
            ("s3://ci.example/a", "https://s3.eu-west-1.amazonaws.com/ci.example/a"),
        ] {
            let Ok(Address::Bucket(bucket)) = address.parse() else { panic!("{address}") };
            assert_eq!(base_url(&bucket, "eu-west-1"), url);
        }
    }
}
