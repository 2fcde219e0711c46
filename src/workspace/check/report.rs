//! Counts, groups and formats findings.

use std::collections::HashMap;

use super::finding::{Finding, Severity};
use crate::base::text;

const MAX_UNGROUPED_COUNT: usize = 3;

/// Returns the number of errors and the number of warnings.
pub fn count_by_severity(findings: &[Finding]) -> (usize, usize) {
    let error_count = findings
        .iter()
        .filter(|finding| finding.severity == Severity::Error)
        .count();
    (error_count, findings.len() - error_count)
}

/// Partitions the indices of `findings`. More than three with one code and cause form one group.
pub fn group_findings(findings: &[Finding]) -> Vec<Vec<usize>> {
    let mut classes = Vec::<Vec<usize>>::new();
    let mut class_indices = HashMap::new();
    for (index, finding) in findings.iter().enumerate() {
        let key = (finding.code, finding.severity, &finding.cause);
        let class_index = *class_indices.entry(key).or_insert(classes.len());
        if class_index == classes.len() {
            classes.push(Vec::new());
        }
        classes[class_index].push(index);
    }
    let mut groups = Vec::new();
    for class in classes {
        if class.len() > MAX_UNGROUPED_COUNT {
            groups.push(class);
        } else {
            groups.extend(class.into_iter().map(|index| vec![index]));
        }
    }
    groups
}

/// Returns the subject and the message of a non-empty `group` of indices into `findings`.
pub fn describe_group(findings: &[Finding], group: &[usize]) -> (String, String) {
    let first = &findings[group[0]];
    let mut subject = text::escape(&first.subject).into_owned();
    let mut message = first.message.clone();
    let other_count = group.len() - 1;
    if other_count > 0 {
        let other_subjects = group[1..]
            .iter()
            .map(|&index| text::quote(&findings[index].subject));
        let subject_list = text::join_abbreviated(other_subjects, 3);
        subject += &format!(" and {other_count} more");
        message += &format!("\nThe same goes for {other_count} others: {subject_list}");
    }
    (subject, message)
}

pub fn format_report(findings: &[Finding]) -> String {
    let mut report = String::new();
    for group in group_findings(findings) {
        let first = &findings[group[0]];
        let (subject, message) = describe_group(findings, &group);
        report += &format!(
            "{} {} {}: {subject}\n    {}\n",
            first.severity.symbol(),
            first.severity.name(),
            first.code.name(),
            message.replace('\n', "\n    ")
        );
        if let Some(command) = &first.fix_command {
            report += &format!("    fix: {command}\n");
        }
    }
    report
}
