//! The crate's error type. Callers act on its kind; its message names the cause and the remedy.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use super::text;

/// A rule of placement or pipelining.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PlacementRule {
    /// Either all ops or none have an IPU.
    PartialPlacement,
    /// Either all ops or none have a pipeline stage.
    PartialStages,
    /// A placement attribute is an integer within the limit.
    BadAttribute,
    /// A pipeline needs placed ops.
    Unplaced,
    /// A pipeline needs more than one IPU.
    SingleIpu,
    /// The ops of a stage are on one IPU.
    StageSpansIpus,
    /// No tensor is consumed in an earlier stage than it is produced in.
    StageOrder,
    /// Stages are numbered from 0 without a gap.
    StageGap,
    /// In pipelined training, a weight is read on one IPU.
    SharedWeight,
    /// A pipeline needs at least as many batches as it has stages.
    TooFewBatches,
    /// Automatic placement needs a node for each IPU.
    TooFewOps,
    /// Automatic placement needs a split that fits in memory.
    OutOfMemory,
    /// An op's execution phase is below the number of phases.
    PhaseOutOfRange,
    /// Even phases run on even IPUs, and odd phases on odd ones.
    PhaseIpuMismatch,
}

impl PlacementRule {
    /// The stable name in JSON output and case files, such as `stage_order`.
    pub fn code(self) -> &'static str {
        match self {
            Self::PartialPlacement => "partial_placement",
            Self::PartialStages => "partial_stages",
            Self::BadAttribute => "bad_attribute",
            Self::Unplaced => "unplaced",
            Self::SingleIpu => "single_ipu",
            Self::StageSpansIpus => "stage_spans_ipus",
            Self::StageOrder => "stage_order",
            Self::StageGap => "stage_gap",
            Self::SharedWeight => "shared_weight",
            Self::TooFewBatches => "too_few_batches",
            Self::TooFewOps => "too_few_ops",
            Self::OutOfMemory => "out_of_memory",
            Self::PhaseOutOfRange => "phase_out_of_range",
            Self::PhaseIpuMismatch => "phase_ipu_mismatch",
        }
    }
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Bad usage, or input that cannot be read.
    InvalidInput,
    /// A valid request that cannot be carried out safely, or that exceeds a limit.
    Rejected,
    /// A value cannot be represented exactly in the requested dtype.
    LossyConversion,
    /// The input needs a feature that is not implemented.
    Unsupported,
    /// The model violates a rule of placement or pipelining.
    Placement(PlacementRule),
    /// The operating system failed a read or a write.
    Io(io::ErrorKind),
    /// The user cancelled the operation.
    Cancelled,
}

/// A failed operation. It displays as its contexts, outermost first, and then its message.
#[derive(Clone, Debug)]
pub struct Error(Box<ErrorDetails>);

/// Boxed, so that a `Result` on a hot path stays small.
#[derive(Clone, Debug)]
struct ErrorDetails {
    kind: ErrorKind,
    message: String,
    /// Innermost first.
    context: Vec<String>,
}

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error without context.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(ErrorDetails {
            kind,
            message: message.into(),
            context: Vec::new(),
        }))
    }

    pub(crate) fn placement(rule: PlacementRule, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Placement(rule), message)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "interrupted")
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause, without any context.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Adds the file, tensor or op in which the error occurred.
    pub(crate) fn with_context(mut self, subject: impl Display) -> Self {
        if self.kind() != ErrorKind::Cancelled {
            self.0.context.push(subject.to_string());
        }
        self
    }

    /// Returns the violated rule, if this is a placement error.
    pub(crate) fn get_placement_rule(&self) -> Option<PlacementRule> {
        match self.kind() {
            ErrorKind::Placement(rule) => Some(rule),
            _ => None,
        }
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for subject in self.0.context.iter().rev() {
            write!(formatter, "{subject}: ")?;
        }
        formatter.write_str(self.message())
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    /// Unwraps an [`Error`] that passed through an I/O interface.
    fn from(error: io::Error) -> Self {
        match error.downcast() {
            Ok(wrapped) => wrapped,
            Err(error) => Self::new(ErrorKind::Io(error.kind()), error.to_string()),
        }
    }
}

/// Adds context to the error of a `Result`.
pub(crate) trait Context<T>: Sized {
    fn with_context<D: Display>(self, get_subject: impl FnOnce() -> D) -> Result<T>;

    fn with_path(self, path: &Path) -> Result<T> {
        self.with_context(|| text::format_path(path))
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    #[inline(always)]
    fn with_context<D: Display>(self, get_subject: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| error.into().with_context(get_subject()))
    }
}

/// Creates an [`ErrorKind::InvalidInput`] error from a format string.
macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::InvalidInput, format!($($message)*))
    };
}

/// Creates an [`ErrorKind::Rejected`] error from a format string.
macro_rules! rejected {
    ($($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::Rejected, format!($($message)*))
    };
}

/// Creates an [`ErrorKind::Unsupported`] error from a format string.
macro_rules! unsupported {
    ($($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::Unsupported, format!($($message)*))
    };
}

/// Returns an [`ErrorKind::InvalidInput`] error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            return Err($crate::base::error::invalid!($($message)*));
        }
    };
}

pub(crate) use {ensure, invalid, rejected, unsupported};
