//! Objects in S3-compatible storage.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;

use super::objects::{Objects, Stamp};
use crate::failure::Failure;

const HINT: &str = "check that the bucket exists, and AWS_ENDPOINT_URL, AWS_REGION, \
    AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";

/// A bucket and a prefix in it.
pub struct Location {
    bucket: String,
    prefix: Path,
}

impl Location {
    pub fn parse(url: &str) -> Result<Self, Failure> {
        let parse = || {
            let rest = url.strip_prefix("s3://")?;
            let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
            let plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            (!bucket.is_empty() && bucket.chars().all(plain)).then_some(())?;
            Some(Self { bucket: bucket.into(), prefix: Path::parse(prefix).ok()? })
        };
        parse().ok_or_else(|| Failure::input("--s3 names no bucket", "write s3://BUCKET/PREFIX"))
    }
}

pub struct S3 {
    client: AmazonS3,
    prefix: Path,
    /// Its own, because callers may fill the server's blocking threads while they wait for it.
    runtime: Runtime,
}

impl S3 {
    /// Objects go below `cache_id`, so servers that share a prefix never remove each other's.
    pub fn open(location: &Location, cache_id: &str) -> Result<Self, Failure> {
        // Clients would sooner have a miss than wait out an outage.
        let retry = RetryConfig {
            max_retries: 2,
            retry_timeout: Duration::from_secs(10),
            ..RetryConfig::default()
        };
        let mut builder =
            AmazonS3Builder::from_env().with_bucket_name(&location.bucket).with_retry(retry);
        for key in [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint] {
            let Some(endpoint) = builder.get_config_value(&key) else { continue };
            match endpoint.parse::<http::Uri>().as_ref().map(http::Uri::scheme_str) {
                Ok(Some("http")) => builder = builder.with_allow_http(true),
                Ok(Some("https")) => {}
                _ => return Err(Failure::input("the S3 endpoint is not an HTTP(S) URL", HINT)),
            }
        }
        let client = builder.build().map_err(|error| Failure::input(describe(error), HINT))?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()
            .map_err(|error| Failure::host(error, "raise the limit on threads"))?;
        let s3 = Self { client, prefix: location.prefix.clone().join(cache_id), runtime };
        let probe =
            s3.write("probe", &Bytes::from_static(b"probe")).and_then(|_| s3.remove("probe"));
        probe.map_err(|error| Failure::host(error, HINT))?;
        Ok(s3)
    }

    fn path(&self, name: &str) -> Path {
        name.split('/').fold(self.prefix.clone(), |path, part| path.join(part))
    }

    fn wait<T>(
        &self,
        call: impl Future<Output = object_store::Result<T>>,
    ) -> io::Result<Option<T>> {
        match self.runtime.block_on(call) {
            Ok(value) => Ok(Some(value)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(describe(error)),
        }
    }
}

/// Leaves out the response's XML, which can echo the request's credentials.
fn describe(error: object_store::Error) -> io::Error {
    let text = error.to_string();
    io::Error::other(format!("S3 failed: {}", text.split('<').next().unwrap_or_default().trim()))
}

impl Objects for S3 {
    fn write(&self, name: &str, bytes: &Bytes) -> io::Result<u64> {
        let written = self.wait(self.client.put(&self.path(name), bytes.clone().into()))?;
        written.map(|_| 0).ok_or_else(|| io::Error::other("the S3 bucket does not exist"))
    }

    fn read(&self, name: &str, length: u64) -> io::Result<Option<Bytes>> {
        self.wait(async {
            let object = self.client.get(&self.path(name)).await?;
            if object.meta.size == length { object.bytes().await } else { Ok(Bytes::new()) }
        })
    }

    fn stamp(&self, name: &str) -> io::Result<Option<Stamp>> {
        let object = self.wait(self.client.head(&self.path(name)))?;
        Ok(object.map(|object| Stamp { length: object.size, modified: 0 }))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.wait(self.client.delete(&self.path(name))).map(drop)
    }

    fn list(&self, each: &mut dyn FnMut(&str)) -> io::Result<()> {
        let mut objects = self.client.list(Some(&self.prefix));
        while let Some(object) = self.wait(objects.try_next())?.flatten() {
            each(object.location.filename().unwrap_or_default());
        }
        Ok(())
    }

    fn is_remote(&self) -> bool {
        true
    }
}
