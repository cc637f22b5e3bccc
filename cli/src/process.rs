//! What the process runs with: its memory, threads, stores and temporary files.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_dpp::{CloudStores, Resources};

use crate::args::ProcessArgs;

/// Statements are planned, and workers decode plans, by recursion. Only the pages that are used take memory.
pub(crate) const STACK_SIZE: usize = 128 << 20;

pub(crate) struct Process {
    pub(crate) resources: Resources,
    #[cfg_attr(not(feature = "catalogs"), expect(dead_code))]
    pub(crate) stores: Arc<CloudStores>,
    pub(crate) runtime: Arc<RuntimeEnv>,
}

impl Process {
    pub(crate) fn new(args: &ProcessArgs) -> Result<Self> {
        let resources = args
            .memory_limit
            .as_deref()
            .into_iter()
            .try_fold(Resources::new(), Resources::with_memory_limit)?;
        let resources = args
            .threads
            .into_iter()
            .try_fold(resources, Resources::with_threads)?;
        let resources = args
            .temp_dir
            .iter()
            .try_fold(resources, Resources::with_temp_dir)?;
        let stores = Arc::new(match args.anonymous {
            true => CloudStores::new().with_option("skip_signature", "true")?,
            false => CloudStores::new(),
        });
        let runtime = resources
            .runtime()
            .with_object_store_registry(Arc::clone(&stores) as _)
            .build_arc()?;
        Ok(Self {
            resources,
            stores,
            runtime,
        })
    }

    pub(crate) fn start_threads(&self) -> std::io::Result<tokio::runtime::Runtime> {
        // Local reads run on blocking threads. By default there can be 512, each with its own heap.
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(self.resources.threads())
            .max_blocking_threads(4 * self.resources.threads().max(2))
            .thread_stack_size(STACK_SIZE)
            .enable_all()
            .build()
    }
}
