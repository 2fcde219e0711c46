//! A finished comparison, with all that the screen derives from the whole report.

use std::sync::Arc;

use super::chart::ErrorScale;
use super::op_table::TextWidths;
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::services::compare::{CompareReport, Comparer};

const MAX_LISTED_NAME_COUNT: usize = 3;

pub struct Analysis {
    pub comparer: Arc<Comparer>,
    pub report: CompareReport,
    pub scale: ErrorScale,
    pub widths: TextWidths,
    pub findings: Vec<String>,
    /// The indices of the ops that add an error, the largest first.
    pub ranking: Vec<usize>,
}

impl Analysis {
    pub fn compute(comparer: Arc<Comparer>, progress: &Progress) -> Result<Self> {
        let report = comparer.compare(progress)?;
        let mut findings = report.list_findings(MAX_LISTED_NAME_COUNT);
        findings.extend(comparer.notes.iter().map(|note| format!("Note: {note}")));
        Ok(Self {
            scale: ErrorScale::from_report(&report),
            widths: TextWidths::from_report(&report),
            ranking: report.rank_by_own_error(),
            comparer,
            report,
            findings,
        })
    }
}
