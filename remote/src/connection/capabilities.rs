//! What a server says that it can do, cut down to what is sane.

use bazel_remote_apis::build::bazel::remote::execution::v2::ServerCapabilities;
use hbuild_core::DigestFunction;

use crate::messages::{self, ZSTD};
use crate::role::Role;

/// Well under gRPC's limit, and enough for the largest chunk of the recommended average size.
const LARGEST_BATCH: u64 = (2 << 20) + 4096;
/// The protocol allows averages up to 8 MiB, whose chunks would take too much memory.
const AVERAGE_CHUNK: std::ops::RangeInclusive<u64> = 1024..=1 << 20;

/// The parameters of FastCDC 2020.
#[derive(Clone, Copy)]
pub struct Chunking {
    pub average: u64,
    pub seed: u32,
}

#[derive(Clone, Copy)]
pub struct Capabilities {
    blake3: bool,
    sha256: bool,
    pub takes_results: bool,
    pub executes: bool,
    /// The most bytes in one batch.
    pub batch: u64,
    pub largest_blob: u64,
    pub zstd_streams: bool,
    pub zstd_batches: bool,
    pub split: Option<Chunking>,
    pub splice: Option<Chunking>,
}

impl Capabilities {
    pub fn new(answer: ServerCapabilities, role: Role) -> Self {
        let cache = answer.cache_capabilities.unwrap_or_default();
        let execution = answer.execution_capabilities.unwrap_or_default();
        let mut executed = execution.digest_functions;
        executed.extend(Some(execution.digest_function).filter(|&function| function != 0));
        let has = |function| {
            let function = messages::from_function(function);
            cache.digest_functions.contains(&function)
                && (role == Role::Cache || executed.is_empty() || executed.contains(&function))
        };
        let limit =
            |size: i64| u64::try_from(size).ok().filter(|&size| size > 0).unwrap_or(u64::MAX);
        let chunking = (cache.fast_cdc_2020_params)
            .map(|given| Chunking { average: given.avg_chunk_size_bytes, seed: given.seed })
            .filter(|it| AVERAGE_CHUNK.contains(&it.average) && it.average.is_multiple_of(8));
        Self {
            blake3: has(DigestFunction::Blake3),
            sha256: has(DigestFunction::Sha256) || cache.digest_functions.is_empty(),
            takes_results: cache
                .action_cache_update_capabilities
                .is_none_or(|it| it.update_enabled),
            executes: execution.exec_enabled,
            batch: limit(cache.max_batch_total_size_bytes).min(LARGEST_BATCH),
            largest_blob: limit(cache.max_cas_blob_size_bytes),
            zstd_streams: cache.supported_compressors.contains(&ZSTD),
            zstd_batches: cache.supported_batch_update_compressors.contains(&ZSTD),
            split: chunking.filter(|_| cache.split_blob_support),
            splice: chunking.filter(|_| cache.splice_blob_support),
        }
    }

    pub fn has(&self, function: DigestFunction) -> bool {
        match function {
            DigestFunction::Blake3 => self.blake3,
            DigestFunction::Sha256 => self.sha256,
        }
    }

    /// The best digest function that both sides know.
    pub fn function(&self) -> Option<DigestFunction> {
        [DigestFunction::Blake3, DigestFunction::Sha256].into_iter().find(|&it| self.has(it))
    }
}

impl Default for Capabilities {
    fn default() -> Self {
        Self::new(ServerCapabilities::default(), Role::Cache)
    }
}
