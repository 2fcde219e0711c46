//! Collects an outfeed's elements from one checkpoint to the next, in bounded memory.

use std::fs::OpenOptions;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use super::instance::Engine;
use crate::base::error::Result;
use crate::base::ids::StreamId;
use crate::formats::container;
use crate::tensor::storage::ZeroStorage;
use crate::tensor::{Array, Tensor};

const MAX_BUFFERED_BYTES: usize = 1 << 20;

pub(super) struct OutfeedBuffer {
    pub stream_id: StreamId,
    pub file_name: String,
    /// The elements that are not in the file yet.
    bytes: Vec<u8>,
    /// Includes the elements that are already in the file.
    element_count: usize,
    has_file: bool,
}

impl OutfeedBuffer {
    pub fn new(stream_id: StreamId, file_name: String) -> Self {
        Self {
            stream_id,
            file_name,
            bytes: Vec::new(),
            element_count: 0,
            has_file: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.element_count == 0
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() > MAX_BUFFERED_BYTES
    }

    pub fn has_file(&self) -> bool {
        self.has_file
    }

    pub fn push_element(&mut self, element: &Array) -> Result<()> {
        element.to_tensor().write_to(&mut self.bytes)?;
        self.element_count += 1;
        Ok(())
    }

    /// Discards the elements, so that the next one starts a new file.
    pub fn clear(&mut self) {
        self.bytes = Vec::new();
        self.element_count = 0;
        self.has_file = false;
    }

    /// Appends the buffered elements to the file in `directory`, and updates its header.
    pub fn flush(&mut self, engine: &Engine, directory: &Path) -> Result<()> {
        let header = self.encode_header(engine)?;
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .open(directory.join(&self.file_name))?;
        file.write_all(&header)?;
        if self.has_file {
            file.seek(SeekFrom::End(0))?;
        }
        file.write_all(&self.bytes)?;
        self.bytes.clear();
        self.has_file = true;
        Ok(())
    }

    fn encode_header(&self, engine: &Engine) -> Result<Vec<u8>> {
        let stream = &engine.bundle().streams[self.stream_id];
        let shape = stream.ty.shape.prepend_axis(self.element_count)?;
        // The header depends only on the type, so the values are not needed.
        let placeholder = Tensor::new(stream.ty.dtype, shape, Arc::new(ZeroStorage), 0);
        let feed = engine.create_named_tensor(self.stream_id, &stream.name, placeholder);
        Ok([
            container::SIGNATURE,
            &container::encode_tensor_header(&feed)?,
        ]
        .concat())
    }
}
