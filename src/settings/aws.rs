//! Reads the `AWS_` variables that say where a bucket is, and who uses it.

use std::path::PathBuf;

use hbuild_core::{Error, Result};
use hbuild_remote::{AwsLogin, Bucket, Server};

use super::{parsed, path_variable, values};

/// Gives `bucket` its service and its region.
pub fn locate(bucket: &mut Bucket) -> Result<()> {
    let region = |text: &str| match text
        .bytes()
        .all(|it| it.is_ascii_alphanumeric() || it == b'-' || it == b'_')
    {
        true => Ok(text.to_owned()),
        false => Err(Error::input("this is not a region").with_hint("write one like `eu-west-1`")),
    };
    bucket.endpoint =
        first(["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"], Server::of_http)?;
    bucket.region = first(["AWS_REGION", "AWS_DEFAULT_REGION"], region)?;
    Ok(())
}

pub fn ca_bundle() -> Option<PathBuf> {
    path_variable("AWS_CA_BUNDLE")
}

/// The first source of credentials that the environment names, in the order of Amazon's own tools.
///
/// Those tools ask the instance's metadata service last of all, unless told not to. Anywhere but on
/// EC2 that address is a stranger's, so hbuild asks it only if told to.
pub fn login() -> Result<Option<AwsLogin>> {
    // A pull request from a fork may get a key's id without its secret, and then builds with neither.
    let keys = text("AWS_ACCESS_KEY_ID")?.zip(text("AWS_SECRET_ACCESS_KEY")?);
    if let Some((access_key_id, secret_access_key)) = keys {
        let session_token = text("AWS_SESSION_TOKEN")?;
        return Ok(Some(AwsLogin::Keys { access_key_id, secret_access_key, session_token }));
    }
    if let Some((token_file, role_arn)) =
        text("AWS_WEB_IDENTITY_TOKEN_FILE")?.zip(text("AWS_ROLE_ARN")?)
    {
        let sts_endpoint = first(["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"], url)?;
        return Ok(Some(AwsLogin::WebIdentity { token_file, role_arn, sts_endpoint }));
    }
    let path =
        |text: &str| match text.starts_with('/') && text.bytes().all(|it| it.is_ascii_graphic()) {
            true => Ok(text.to_owned()),
            false => Err(Error::input("this is not a path").with_hint("leave it as ECS sets it")),
        };
    if let Some(relative_uri) = parsed("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", path)? {
        return Ok(Some(AwsLogin::Task { relative_uri }));
    }
    if let Some(token_file) = text("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")?
        && let Some(full_uri) = parsed("AWS_CONTAINER_CREDENTIALS_FULL_URI", url)?
    {
        return Ok(Some(AwsLogin::Pod { full_uri, token_file }));
    }
    let is_disabled =
        parsed("AWS_EC2_METADATA_DISABLED", |it| values::truth(it).map_err(Error::input))?;
    let endpoint = parsed("AWS_EC2_METADATA_SERVICE_ENDPOINT", url)?;
    let is_wanted = is_disabled.map_or(endpoint.is_some(), |is_disabled| !is_disabled);
    Ok(is_wanted.then_some(AwsLogin::Instance { endpoint }))
}

fn text(name: &str) -> Result<Option<String>> {
    parsed(name, |text| Ok(text.to_owned()))
}

fn url(text: &str) -> Result<String> {
    Server::of_http(text).map(|server| server.url())
}

/// What the first of `names` says that is set.
fn first<T, const N: usize>(
    names: [&str; N],
    parse: impl Fn(&str) -> Result<T>,
) -> Result<Option<T>> {
    names.into_iter().find_map(|name| parsed(name, &parse).transpose()).transpose()
}
