//! Turns a limit of memory and threads into DataFusion's settings and ours.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::{Result, config_datafusion_err, config_err};
use datafusion::execution::cache::cache_manager::{
    DEFAULT_FILE_STATISTICS_MEMORY_LIMIT, DEFAULT_METADATA_CACHE_LIMIT,
};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{DiskManager, SessionStateBuilder};
use datafusion::prelude::SessionConfig;

use super::machine;
use super::pool::Pool;
use super::temp_files::TempFiles;
use crate::settings::{DppOptions, size};

/// The pool does not see everything, such as the pages that are being decoded. So the default leaves room for them.
const DEFAULT_SHARE: f64 = 0.6;
/// For a system that does not tell its memory.
const ASSUMED_MEMORY: u64 = 8 << 30;
const LEAST_LIMIT: usize = 16 << 20;
const MEMORY_PER_PARTITION: usize = 64 << 20;
const MAX_THREADS: usize = 4096;
/// The most spill files that one sort reads at once.
const MERGED_AT_ONCE: usize = 32;
const MEMORY_PER_MERGED_FILE: usize = 16 << 20;

/// Limits for a session, as `dpp` and the Python package have them. What passes the memory limit spills to a disk.
///
/// ```
/// # use datafusion_dpp::Resources;
/// # use datafusion_dpp::datafusion::prelude::*;
/// let resources = Resources::new().with_memory_limit("2G")?;
/// let config = resources.configure(SessionConfig::new());
/// let ctx = SessionContext::new_with_config_rt(config, resources.runtime().build_arc()?);
/// # Ok::<(), datafusion_dpp::datafusion::error::DataFusionError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Resources {
    memory_limit: usize,
    threads: NonZeroUsize,
    temp_dir: Option<PathBuf>,
}

impl Default for Resources {
    fn default() -> Self {
        Self {
            memory_limit: (machine::memory().unwrap_or(ASSUMED_MEMORY) as f64 * DEFAULT_SHARE)
                as usize,
            threads: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            temp_dir: None,
        }
    }
}

impl Resources {
    /// All the cores, and 60% of the memory, of the machine or of the process's control group.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes a number of bytes, or one with a binary unit, such as `512M` or `1.5GiB`.
    pub fn with_memory_limit(mut self, limit: &str) -> Result<Self> {
        let bytes = size(limit.trim())
            .ok()
            .filter(|bytes| *bytes >= LEAST_LIMIT);
        self.memory_limit = bytes.ok_or_else(|| {
            config_datafusion_err!(
                "The memory limit must be a size from 16M up, such as 4G, not '{limit}'"
            )
        })?;
        Ok(self)
    }

    /// Sets into how many parts each query's work is divided.
    pub fn with_threads(mut self, threads: usize) -> Result<Self> {
        let valid = NonZeroUsize::new(threads).filter(|threads| threads.get() <= MAX_THREADS);
        self.threads = valid.ok_or_else(|| {
            config_datafusion_err!("The threads must be from 1 to {MAX_THREADS}, not {threads}")
        })?;
        Ok(self)
    }

    /// Spills into this folder, in place of the system's temporary one. It is made if need be.
    pub fn with_temp_dir(mut self, folder: impl Into<PathBuf>) -> Result<Self> {
        let folder = folder.into();
        if let Err(error) = std::fs::create_dir_all(&folder) {
            return config_err!(
                "Cannot use {} for temporary files: {error}",
                folder.display()
            );
        }
        self.temp_dir = Some(folder);
        Ok(self)
    }

    /// The number of threads, for whoever starts them.
    pub fn threads(&self) -> usize {
        self.threads.get()
    }

    /// A small container on a large machine has many cores, but no room for a part of the work on each.
    fn partitions(&self) -> usize {
        self.threads()
            .min(self.memory_limit / MEMORY_PER_PARTITION)
            .max(1)
    }

    /// The bytes of files, footers and statistics that may be cached.
    fn caches(&self) -> [usize; 3] {
        let shares = [
            (DppOptions::default().file_cache_size, 16),
            (DEFAULT_METADATA_CACHE_LIMIT, 32),
            (DEFAULT_FILE_STATISTICS_MEMORY_LIMIT, 64),
        ];
        shares.map(|(most, parts)| most.min(self.memory_limit / parts))
    }

    /// A runtime whose memory pool and caches together keep within the limit.
    pub fn runtime(&self) -> RuntimeEnvBuilder {
        let [files, footers, statistics] = self.caches();
        let builder = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(Pool::new(
                self.memory_limit - files - footers - statistics,
                self.memory_limit,
                self.partitions(),
            )))
            .with_metadata_cache_limit(footers)
            .with_file_statistics_cache_limit(statistics);
        let folder = self.temp_dir.clone().unwrap_or_else(std::env::temp_dir);
        let files = DiskManager::builder().with_temp_file_factory(Arc::new(TempFiles::new(folder)));
        let builder = builder.with_disk_manager_builder(files);
        builder.with_max_spill_merge_fan_in(
            (self.memory_limit / self.partitions() / MEMORY_PER_MERGED_FILE)
                .clamp(2, MERGED_AT_ONCE),
        )
    }

    /// A session on `runtime` that keeps within the limits, with DataFusion's functions and `information_schema`.
    pub fn session(&self, runtime: Arc<RuntimeEnv>) -> SessionStateBuilder {
        SessionStateBuilder::new()
            .with_config(self.configure(SessionConfig::new().with_information_schema(true)))
            .with_runtime_env(runtime)
            .with_default_features()
    }

    /// `config` with the threads, and with caches and reserves that fit the limit.
    pub fn configure(&self, config: SessionConfig) -> SessionConfig {
        let mut options = DppOptions::of(config.options());
        options.file_cache_size = self.caches()[0];
        options.listing_cache_size = options.listing_cache_size.min(self.memory_limit / 32);
        // Each partition of a sort sets this much aside before it begins.
        let reserve = config
            .options()
            .execution
            .sort_spill_reservation_bytes
            .min(self.memory_limit / 8 / self.partitions());
        config
            .with_target_partitions(self.partitions())
            .with_sort_spill_reservation_bytes(reserve)
            .with_option_extension(options)
    }
}
