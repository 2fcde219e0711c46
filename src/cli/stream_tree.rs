//! Prints the prefix tree of `streams`, to a given depth or to the greatest one that fits.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::output::Output;
use super::table::TableLayout;
use crate::base::error::Result;
use crate::base::ids::GroupId;
use crate::base::text;
use crate::bundle::prefix_tree::PrefixTree;
use crate::bundle::{Bundle, Program};

/// Includes the header.
const MAX_LINE_COUNT: usize = 24;
const MAX_LINE_WIDTH: usize = 120;
const PREFIX_COLUMN: usize = 1;
const PREFIX_TITLE: &str = "prefix";

type Cells = [String; 6];

struct TreePrinter<'a> {
    bundle: &'a Bundle,
    tree: PrefixTree,
}

pub fn print_tree(bundle: &Bundle, max_depth: Option<usize>, output: &mut Output) -> Result<()> {
    let printer = TreePrinter {
        bundle,
        tree: PrefixTree::new(&bundle.streams),
    };
    let lines = match max_depth {
        Some(depth) => printer.format_groups(&printer.list_groups(depth), &[]),
        None => printer.format_fitting_depth(),
    };
    output.print_heading(&lines[0])?;
    for line in &lines[1..] {
        output.print_line(line)?;
    }
    Ok(())
}

fn measure_lines(lines: &[String]) -> usize {
    let widths = lines.iter().map(|line| text::measure_width(line));
    widths.max().unwrap_or(0)
}

/// Returns the header and the rows. Prefixes are aligned up to `prefix_width` columns.
fn align_rows(mut rows: Vec<Cells>, prefix_width: usize) -> Vec<String> {
    let pad_prefix = |prefix: &str| {
        let padding_width = prefix_width.saturating_sub(text::measure_width(prefix));
        format!("{prefix}{}", " ".repeat(padding_width))
    };
    for row in &mut rows {
        row[PREFIX_COLUMN] = pad_prefix(&row[PREFIX_COLUMN]);
    }
    let prefix_title = pad_prefix(PREFIX_TITLE);
    let titles = ["", &prefix_title, ">count", ">bytes", "program", ""];
    let layout = TableLayout::new(titles, &rows);
    let mut lines = vec![layout.format_header()];
    lines.extend(rows.iter().map(|row| layout.format_row(row)));
    lines
}

impl TreePrinter<'_> {
    fn list_groups(&self, max_depth: usize) -> Vec<GroupId> {
        self.tree.iter_to_depth(max_depth).collect()
    }

    fn format_fitting_depth(&self) -> Vec<String> {
        let mut group_ids = self.list_groups(0);
        if group_ids.len() >= MAX_LINE_COUNT {
            return self.format_largest_groups(group_ids);
        }
        let mut lines = self.format_groups(&group_ids, &[]);
        for depth in 1.. {
            let deeper_ids = self.list_groups(depth);
            if deeper_ids.len() == group_ids.len() || deeper_ids.len() >= MAX_LINE_COUNT {
                break;
            }
            let deeper_lines = self.format_groups(&deeper_ids, &[]);
            if measure_lines(&deeper_lines) > measure_lines(&lines).max(MAX_LINE_WIDTH) {
                break;
            }
            group_ids = deeper_ids;
            lines = deeper_lines;
        }
        lines
    }

    /// Lists the faulty and the largest groups, and sums the others in the last line.
    fn format_largest_groups(&self, mut group_ids: Vec<GroupId>) -> Vec<String> {
        group_ids.sort_by_cached_key(|&group_id| {
            let is_faulty = self.count_faulty_streams(group_id) > 0;
            Reverse((is_faulty, self.tree.groups[group_id].bytes))
        });
        let (listed_ids, omitted_ids) = group_ids.split_at_mut(MAX_LINE_COUNT - 2);
        listed_ids.sort_unstable();
        self.format_groups(listed_ids, omitted_ids)
    }

    fn format_groups(&self, group_ids: &[GroupId], omitted_ids: &[GroupId]) -> Vec<String> {
        let mut rows = Vec::new();
        for &group_id in group_ids {
            let mut cells = self.format_totals(&[group_id]);
            cells[0] = self.tree.groups[group_id].direction.name().into();
            rows.push(cells);
        }
        if !omitted_ids.is_empty() {
            rows.push(self.format_totals(omitted_ids));
        }
        let fixed_width = measure_lines(&align_rows(rows.clone(), 0)) - PREFIX_TITLE.len();
        let available_width = MAX_LINE_WIDTH.saturating_sub(fixed_width);
        for (row, &group_id) in rows.iter_mut().zip(group_ids) {
            row[PREFIX_COLUMN] = self.format_prefix(group_id, available_width);
        }
        if let Some(row) = rows.get_mut(group_ids.len()) {
            row[PREFIX_COLUMN] = format!("{} more, which --depth 0 lists", omitted_ids.len());
        }
        let widths = rows
            .iter()
            .map(|row| text::measure_width(&row[PREFIX_COLUMN]));
        let prefix_width = widths.max().unwrap_or(0).min(available_width);
        align_rows(rows, prefix_width)
    }

    fn format_prefix(&self, group_id: GroupId, available_width: usize) -> String {
        let group = &self.tree.groups[group_id];
        let indent = "  ".repeat(group.depth);
        let exact = format!("{indent}{}", text::escape(&group.prefix));
        if text::measure_width(&exact) <= available_width {
            exact
        } else {
            format!("{indent}{}", text::escape(&group.short_prefix))
        }
    }

    /// Leaves the direction and the prefix empty.
    fn format_totals(&self, group_ids: &[GroupId]) -> Cells {
        let mut stream_count = 0;
        let mut faulty_count = 0;
        let mut bytes: u64 = 0;
        let mut programs = BTreeSet::new();
        for &group_id in group_ids {
            let group = &self.tree.groups[group_id];
            stream_count += group.count_streams();
            faulty_count += self.count_faulty_streams(group_id);
            bytes = bytes.saturating_add(group.bytes);
            programs.extend(group.programs.iter().copied());
        }
        let status = if faulty_count > 0 {
            format!("✗ {faulty_count} faulty")
        } else {
            String::new()
        };
        [
            String::new(),
            String::new(),
            stream_count.to_string(),
            text::format_bytes(bytes),
            Program::format_set(&programs),
            status,
        ]
    }

    fn count_faulty_streams(&self, group_id: GroupId) -> usize {
        let sources = &self.bundle.stream_sources.sources;
        let members = self.tree.get_members(group_id).iter();
        members.filter(|&&id| sources[id].is_faulty()).count()
    }
}
