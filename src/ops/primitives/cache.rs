//! A cache for a value that is derived from arrays which rarely change, such as weights.

use std::any::Any;
use std::sync::{Mutex, MutexGuard, PoisonError, Weak};

use crate::base::error::Result;
use crate::tensor::{Array, TensorType};

/// Recognizes an array and its clones, without keeping its values in memory.
struct ArrayIdentity {
    ty: TensorType,
    data: Weak<dyn Any + Send + Sync>,
}

impl ArrayIdentity {
    fn new(array: &Array) -> Self {
        Self {
            ty: array.ty.clone(),
            data: array.reserve_data_address(),
        }
    }

    fn is_identity_of(&self, array: &Array) -> bool {
        self.data.as_ptr().addr() == array.get_data_address() && self.ty == array.ty
    }
}

/// Stores the value for the latest sources.
///
/// Arrays are immutable, so an updated or edited weight is another array and misses the cache.
pub struct DerivedCache<T>(Mutex<Entry<T>>);

struct Entry<T> {
    sources: Vec<ArrayIdentity>,
    value: Option<T>,
}

impl<T> Default for DerivedCache<T> {
    fn default() -> Self {
        Self(Mutex::new(Entry {
            sources: Vec::new(),
            value: None,
        }))
    }
}

impl<T: Clone> DerivedCache<T> {
    pub fn get_or_derive(
        &self,
        sources: &[&Array],
        derive: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut entry = self.lock_entry();
        entry.select_sources(sources);
        let value = match entry.value.take() {
            Some(value) => value,
            None => derive()?,
        };
        Ok(entry.value.insert(value).clone())
    }

    /// Derives the value only once `sources` repeat, so that a single use costs no memory.
    pub fn get_if_repeated(
        &self,
        sources: &[&Array],
        derive: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        let mut entry = self.lock_entry();
        if entry.select_sources(sources) && entry.value.is_none() {
            entry.value = derive();
        }
        entry.value.clone()
    }

    fn lock_entry(&self) -> MutexGuard<'_, Entry<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Entry<T> {
    /// Returns whether `sources` are the stored ones. Otherwise stores them, and drops the value.
    fn select_sources(&mut self, sources: &[&Array]) -> bool {
        let is_repeated = self.sources.len() == sources.len()
            && self
                .sources
                .iter()
                .zip(sources)
                .all(|(previous, source)| previous.is_identity_of(source));
        if !is_repeated {
            self.sources = sources
                .iter()
                .map(|source| ArrayIdentity::new(source))
                .collect();
            self.value = None;
        }
        is_repeated
    }
}
