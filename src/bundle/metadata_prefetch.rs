//! Parses large metadata on another thread, while the headers of the other files are read.

use std::sync::OnceLock;
use std::thread::{self, JoinHandle};

use crate::base::error::Result;
use crate::formats::Object;
use crate::formats::metadata::Metadata;
use crate::tensor::storage::Region;

/// Starting a thread takes longer than parsing less.
const MIN_PREFETCHED_BYTES: u64 = 128 << 10;

struct Prefetch {
    json: Region,
    thread: JoinHandle<Result<Metadata>>,
}

/// Prefetches only the first large metadata, which is usually that of the selected executable.
#[derive(Default)]
pub(super) struct MetadataPrefetcher {
    prefetch: OnceLock<Prefetch>,
}

impl MetadataPrefetcher {
    /// Starts parsing the metadata among `objects`, which are those of one file.
    pub fn start_parsing(&self, objects: &[Object]) {
        // An executable's file starts with its metadata and its program, in either order.
        for object in objects.iter().take(2) {
            if let Object::Metadata { json, .. } = object
                && json.len >= MIN_PREFETCHED_BYTES
            {
                self.prefetch.get_or_init(|| {
                    let thread_json = json.clone();
                    Prefetch {
                        json: json.clone(),
                        thread: thread::spawn(move || Metadata::from_json(&thread_json)),
                    }
                });
            }
        }
    }

    /// Waits for the thread if it parses `json`, and otherwise parses `json` now.
    pub fn finish_parsing(self, json: &Region) -> Result<Metadata> {
        match self.prefetch.into_inner() {
            Some(prefetch) if prefetch.json.is_same_range(json) => {
                let result = prefetch.thread.join();
                result.unwrap_or_else(|payload| std::panic::resume_unwind(payload))
            }
            _ => Metadata::from_json(json),
        }
    }
}
