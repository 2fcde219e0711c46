//! The input of a check that reads tensor values.

use super::finding::Finding;
use crate::base::progress::Progress;
use crate::workspace::contents::Workspace;

#[derive(Clone, Copy, PartialEq)]
pub enum ScanScope {
    /// Only what decides whether a run is rejected: checksums, conversions and duplicates.
    Errors,
    Everything,
}

pub(super) struct ScanContext<'a> {
    pub workspace: &'a Workspace,
    pub scan: ScanScope,
    pub progress: &'a Progress,
    /// The findings of the checks that precede this one in the registry.
    pub earlier_findings: &'a [Finding],
}
