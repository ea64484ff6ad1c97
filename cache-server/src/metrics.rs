//! What the server counts, over all instances and since it started.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

macro_rules! metrics {
    ($($name:ident: $kind:ty = $help:literal,)*) => {
        #[derive(Default)]
        pub struct Metrics {
            $(pub $name: $kind,)*
        }

        impl Metrics {
            /// In the OpenMetrics text format.
            pub fn encode(&self) -> String {
                let mut registry = Registry::with_prefix("hbuild_cache");
                $(registry.register(stringify!($name), $help, self.$name.clone());)*
                let mut text = String::new();
                prometheus_client::encoding::text::encode(&mut text, &registry)
                    .expect("a string takes any text");
                text
            }
        }
    };
}

metrics! {
    result_hits: Counter = "Lookups that found a result and all its blobs",
    result_misses: Counter = "Lookups that did not",
    incomplete_results: Counter = "Misses where the result was there but a blob was not",
    blob_hits: Counter = "Reads that found their blob",
    blob_misses: Counter = "Reads that did not",
    received_bytes: Counter = "Blob data received, as it travelled",
    sent_bytes: Counter = "Blob data sent, as it travelled",
    evictions: Counter = "Entries dropped to hold the quota",
    evicted_bytes: Counter = "Their size",
    damaged_entries: Counter = "Entries dropped because their data was lost or damaged",
    storage_errors: Counter = "Failures of the disk or of S3",
    unauthenticated_requests: Counter = "Requests with no valid token",
    refused_connections: Counter = "Connections over the limit, while all others were at work",
    evicted_connections: Counter = "Idle or slow connections that were closed to make room",
    browser_requests: Counter = "Requests that were refused because a web page may have made them",
    size_bytes: Gauge = "What counts against the quota",
    quota_bytes: Gauge = "The quota",
    entries: Gauge = "Blobs, chunks and results",
    connections: Gauge = "Open connections",
    requests: Gauge = "Running requests",
    partial_uploads: Gauge = "Interrupted uploads that can be resumed",
}
