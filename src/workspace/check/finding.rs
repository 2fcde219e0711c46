//! A finding, and the definition that gives it a code and a severity.

use serde::Serialize;

use super::repair::Repair;
use crate::base::ids::{EntryId, FileId, StreamId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

impl Severity {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Error => "✗",
            Self::Warning => "!",
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
        }
    }
}

/// The identifier of a kind of finding, as `docs/findings.md` lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Code(&'static str);

impl Code {
    pub fn name(self) -> &'static str {
        self.0
    }
}

/// A kind of finding, with its default severity.
#[derive(Clone, Copy)]
pub(super) struct FindingDefinition {
    pub code: Code,
    pub severity: Severity,
}

impl FindingDefinition {
    pub const fn error(code: &'static str) -> Self {
        Self {
            code: Code(code),
            severity: Severity::Error,
        }
    }

    pub const fn warning(code: &'static str) -> Self {
        Self {
            code: Code(code),
            severity: Severity::Warning,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub subject: String,
    pub message: String,
    /// One shell line that removes the finding, if its remedy is mechanical.
    pub fix_command: Option<String>,
    /// Findings with one code and one cause are grouped in reports.
    #[serde(skip)]
    pub cause: String,
    #[serde(skip)]
    pub stream: Option<StreamId>,
    #[serde(skip)]
    pub entry: Option<EntryId>,
    /// Set if the subject is a file.
    #[serde(skip)]
    pub file: Option<FileId>,
    /// What `ipuscope fix` does for this finding.
    #[serde(skip)]
    pub repairs: Vec<Repair>,
    /// A sentence that is appended to the message if there is no `fix_command`.
    #[serde(skip)]
    pub(super) manual_remedy: Option<String>,
}

impl Finding {
    pub(super) fn new(definition: FindingDefinition, subject: &str, message: String) -> Self {
        Self {
            code: definition.code,
            severity: definition.severity,
            subject: subject.into(),
            message,
            fix_command: None,
            cause: String::new(),
            stream: None,
            entry: None,
            file: None,
            repairs: Vec::new(),
            manual_remedy: None,
        }
    }

    pub(super) fn with_stream(mut self, stream_id: impl Into<Option<StreamId>>) -> Self {
        self.stream = stream_id.into();
        self
    }

    pub(super) fn with_entry(mut self, entry_id: impl Into<Option<EntryId>>) -> Self {
        self.entry = entry_id.into();
        self
    }

    pub(super) fn with_file(mut self, file_id: FileId) -> Self {
        self.file = Some(file_id);
        self
    }

    pub(super) fn with_manual_remedy(mut self, remedy: impl Into<Option<String>>) -> Self {
        self.manual_remedy = remedy.into();
        self
    }

    pub(super) fn append_sentence(&mut self, sentence: &str) {
        if !self.message.ends_with('?') {
            self.message.push('.');
        }
        self.message.push(' ');
        self.message += sentence;
    }

    pub(super) fn with_severity(mut self, severity: Severity) -> Self {
        self.severity = severity;
        self
    }

    pub(super) fn with_cause(mut self, cause: &str) -> Self {
        self.cause = cause.into();
        self
    }
}
