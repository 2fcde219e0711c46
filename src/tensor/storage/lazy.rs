//! Storage whose bytes are produced by the first read.

use std::sync::OnceLock;

use super::region::{Region, Storage, StridedSource};
use super::spool::Spool;
use crate::base::error::Result;

/// Calls a function once, and caches the spool or the error that it returns.
pub struct LazyStorage {
    create_spool: Box<dyn Fn() -> Result<Spool> + Send + Sync>,
    spool: OnceLock<Result<Spool>>,
    unordered_region: Option<Region>,
    strided_source: Option<StridedSource>,
}

impl LazyStorage {
    /// `unordered_region` has the same values as the result of `create_spool`, in any order.
    pub fn new(
        unordered_region: Option<Region>,
        create_spool: impl Fn() -> Result<Spool> + Send + Sync + 'static,
    ) -> Self {
        Self {
            create_spool: Box::new(create_spool),
            spool: OnceLock::new(),
            unordered_region,
            strided_source: None,
        }
    }

    /// Lets single values and small slices be read from `source`, without creating the spool.
    pub fn with_strided_source(self, source: StridedSource) -> Self {
        Self {
            strided_source: Some(source),
            ..self
        }
    }
}

impl Storage for LazyStorage {
    fn read_at(&self, offset: u64, output: &mut [u8]) -> Result<()> {
        if let Some(source) = self.get_strided_source()
            && output.len() == source.value_size
        {
            return source.read_value(offset as usize / source.value_size, output);
        }
        match self.spool.get_or_init(&self.create_spool) {
            Ok(spool) => spool.read_at(offset, output),
            Err(error) => Err(error.clone()),
        }
    }

    fn get_unordered_region(&self) -> Option<Region> {
        self.unordered_region.clone()
    }

    fn get_strided_source(&self) -> Option<&StridedSource> {
        let has_spool = self.spool.get().is_some();
        self.strided_source.as_ref().filter(|_| !has_spool)
    }
}
