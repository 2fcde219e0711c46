//! The failure that stops a reader before the end of a file.

use std::fmt::Display;

use crate::base::error::Error;
use crate::base::text;

/// The reason why a file was not read completely.
#[derive(Clone, Debug)]
pub struct ReadFailure {
    pub is_truncated: bool,
    /// The names of the objects that could not be read, as far as they are known.
    pub unread_names: Vec<String>,
    pub cause: String,
}

impl ReadFailure {
    pub(super) fn from_truncation(cause: String, unread_names: Vec<String>) -> Self {
        Self {
            is_truncated: true,
            unread_names,
            cause,
        }
    }
}

/// The tensors that a reader skipped in an otherwise readable file.
#[derive(Default)]
pub struct UnreadTensors {
    names: Vec<String>,
    causes: Vec<String>,
    has_unknown_names: bool,
}

impl UnreadTensors {
    pub fn add(&mut self, name: &str, cause: impl Display) {
        self.names.push(name.into());
        self.causes
            .push(format!("tensor {}: {cause}", text::quote(name)));
    }

    /// Records a part of the file whose tensors are not known by name.
    pub fn add_unnamed(&mut self, cause: String) {
        self.has_unknown_names = true;
        self.causes.push(cause);
    }

    /// Fails if a tensor was skipped.
    pub fn into_result(mut self) -> Result<(), ReadFailure> {
        if self.causes.is_empty() {
            return Ok(());
        }
        // A failure without names may affect any tensor.
        if self.has_unknown_names {
            self.names.clear();
        }
        Err(ReadFailure {
            is_truncated: false,
            unread_names: self.names,
            cause: text::join_abbreviated(self.causes, 3),
        })
    }
}

impl From<Error> for ReadFailure {
    fn from(error: Error) -> Self {
        Self {
            is_truncated: false,
            unread_names: Vec::new(),
            cause: error.to_string(),
        }
    }
}
