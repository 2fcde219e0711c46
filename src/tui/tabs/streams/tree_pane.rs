//! The pane with the prefix tree: its rows, selection, folding and filter.

use std::sync::{Arc, OnceLock};

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::columns::ContentWidths;
use super::rows::{FindingCounts, FoldMode, Row, RowBuilder, RowFilter, Subject};
use super::table::{Table, format_finding_counts};
use crate::base::error::Error;
use crate::base::ids::{GroupId, StreamId};
use crate::base::text;
use crate::bundle::prefix_tree::PrefixTree;
use crate::tui::actions::Action;
use crate::tui::context::Context;
use crate::tui::jobs::Poll;
use crate::tui::theme::Focus;
use crate::tui::widgets::layout::split_top;
use crate::tui::widgets::list::List;
use crate::tui::widgets::pane::{draw_lines, draw_notice, draw_pane, format_filtered_title};

/// The first rows are always measured, so that the columns of a short list are stable.
const MEASURED_ROW_COUNT: usize = 64;
const NO_MATCH_NOTICE: &str = "No stream matches. Esc shows them all.";

/// The result of the job that lists the rows.
#[derive(Default)]
struct Listing {
    tree: Arc<PrefixTree>,
    rows: Vec<Row>,
    /// The size of the largest row.
    max_bytes: u64,
    /// The totals over the rows of depth 0.
    counts: FindingCounts,
    has_folded_group: bool,
}

impl Listing {
    fn new(tree: Arc<PrefixTree>, rows: Vec<Row>, builder: &RowBuilder) -> Self {
        let mut listing = Self::default();
        for row in &rows {
            let bytes = match row.subject {
                Subject::Group(group_id) => tree.groups[group_id].bytes,
                Subject::Stream(id) => builder.bundle.streams[id].count_transfer_bytes(),
            };
            listing.max_bytes = listing.max_bytes.max(bytes);
            listing.has_folded_group |=
                matches!(row.subject, Subject::Group(_)) && !row.is_unfolded;
            if row.parent.is_none() {
                listing.counts.error_count += row.counts.error_count;
                listing.counts.warning_count += row.counts.warning_count;
            }
        }
        Self {
            tree,
            rows,
            ..listing
        }
    }

    fn find_row(&self, subject: Subject) -> Option<usize> {
        self.rows.iter().position(|row| row.subject == subject)
    }
}

#[derive(Default)]
pub struct TreePane {
    pub list: List,
    row_filter: RowFilter,
    /// Filled by the first job.
    tree_cache: Arc<OnceLock<Arc<PrefixTree>>>,
    /// The latest result stays visible while a job computes the next. `None` before the first.
    listing: Option<Arc<Listing>>,
    filter_error: Option<Error>,
    /// The row to select as soon as the next listing is available.
    pending_selection: Option<Subject>,
}

impl TreePane {
    pub fn get_filter(&self) -> &RowFilter {
        &self.row_filter
    }

    pub fn get_tree(&self) -> Option<&Arc<PrefixTree>> {
        Some(&self.listing.as_ref()?.tree)
    }

    pub fn get_selected_row(&self) -> Option<Row> {
        let rows = &self.listing.as_ref()?.rows;
        rows.get(self.list.selected_index).copied()
    }

    pub fn count_rows(&self) -> usize {
        self.listing
            .as_ref()
            .map_or(0, |listing| listing.rows.len())
    }

    pub fn has_folded_group(&self) -> bool {
        self.listing
            .as_ref()
            .is_some_and(|listing| listing.has_folded_group)
    }

    /// Polls the rows. Groups start unfolded as far as they fit in `row_capacity` rows.
    pub fn update_rows(&mut self, row_capacity: usize, context: &mut Context) {
        self.filter_error = None;
        match self.poll_listing(row_capacity, context) {
            Poll::Ready(listing) => self.set_listing(listing),
            Poll::Failed(error) => self.filter_error = Some(error),
            Poll::Pending(_) => {}
        }
    }

    fn poll_listing(&self, row_capacity: usize, context: &mut Context) -> Poll<Listing> {
        let row_filter = self.row_filter.clone();
        let tree_cache = self.tree_cache.clone();
        let workspace = context.workspace.clone();
        let findings = context.finding_index.clone();
        let key = (&self.row_filter, findings.stage, row_capacity);
        context.jobs.poll(key, move |progress| {
            let bundle = &workspace.bundle;
            let tree = tree_cache.get_or_init(|| Arc::new(PrefixTree::new(&bundle.streams)));
            let builder = RowBuilder {
                bundle,
                tree,
                findings: &findings,
            };
            let rows = if row_filter.is_filtering() {
                builder.list_matching_rows(&row_filter, progress)?
            } else {
                builder.list_tree_rows(row_filter, row_capacity)
            };
            Ok(Listing::new(tree.clone(), rows, &builder))
        })
    }

    /// Keeps the selected subject, except in a list of matches.
    fn set_listing(&mut self, listing: Arc<Listing>) {
        let mut subjects = Vec::from_iter(self.pending_selection.take());
        let is_new = self
            .listing
            .as_ref()
            .is_none_or(|old| !Arc::ptr_eq(old, &listing));
        if is_new
            && !self.row_filter.is_filtering()
            && let Some(row) = self.get_selected_row()
        {
            subjects.push(row.subject);
            let get_parent = |&group_id: &GroupId| listing.tree.groups[group_id].parent;
            subjects.extend(std::iter::successors(row.parent, get_parent).map(Subject::Group));
        }
        let row_index = subjects
            .into_iter()
            .find_map(|subject| listing.find_row(subject));
        let last_index = listing.rows.len().saturating_sub(1);
        self.list.selected_index = row_index
            .unwrap_or(self.list.selected_index)
            .min(last_index);
        self.listing = Some(listing);
    }

    /// Returns the width that shows the first rows in full, without the border.
    pub fn measure_width(&self, context: &Context) -> usize {
        let Some(listing) = &self.listing else {
            return 0;
        };
        measure_rows(listing, &[], context).get_total()
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, focus: Focus, context: &Context) {
        let theme = context.theme;
        let inner = self.draw_border(area, buffer, focus, context);
        if let Some(error) = &self.filter_error {
            return draw_notice(inner, buffer, theme.error(), &format!("✗ {error}"));
        }
        let Some(listing) = &self.listing else {
            return draw_notice(inner, buffer, theme.dim(), "reading…");
        };
        let rows = &listing.rows;
        if rows.is_empty() {
            return draw_notice(inner, buffer, theme.dim(), NO_MATCH_NOTICE);
        }
        let [header_area, list_area] = split_top(inner, 1);
        let visible_rows = &rows[self.list.update_visible_rows(list_area, rows.len())];
        let content_widths = measure_rows(listing, visible_rows, context);
        let widths = content_widths.allocate_columns(inner.width.into());
        let table = create_table(listing, context);
        draw_lines(header_area, buffer, [table.format_header(&widths)]);
        let format_row = |row_index: usize| table.format_row(rows[row_index], &widths);
        self.list.draw(
            list_area,
            buffer,
            theme,
            Some(focus),
            rows.len(),
            format_row,
        );
    }

    fn draw_border(
        &self,
        area: Rect,
        buffer: &mut Buffer,
        focus: Focus,
        context: &Context,
    ) -> Rect {
        let stream_count = context.workspace.bundle.streams.len();
        let subject = if self.row_filter.shows_findings_only {
            "Streams with findings"
        } else {
            "Streams"
        };
        let title = format_filtered_title(subject, &self.row_filter.query);
        let mut note = if self.row_filter.is_filtering() {
            format!("{} of {stream_count}", self.count_rows())
        } else {
            text::format_count(stream_count, "stream")
        };
        let counts = self.listing.as_ref().map(|listing| listing.counts);
        let status = format_finding_counts(counts.unwrap_or_default(), context.theme);
        if !status.content.is_empty() {
            note += &format!(" · {status}");
        }
        draw_pane(area, buffer, context.theme, focus, &title, &note)
    }

    /// Handles folding and movement.
    pub fn handle_action(&mut self, action: Action) {
        let Some(row) = self.get_selected_row() else {
            return;
        };
        match (action, row.subject) {
            (Action::ToggleFoldAll, _) => self.toggle_all_groups(),
            (Action::Open | Action::ToggleFold, Subject::Group(group_id)) => {
                self.set_unfolded(group_id, !row.is_unfolded)
            }
            (Action::Right, Subject::Group(group_id)) => self.set_unfolded(group_id, true),
            (Action::Left, Subject::Group(group_id)) if row.is_unfolded => {
                self.set_unfolded(group_id, false)
            }
            (Action::Left | Action::ToggleFold, _) if let Some(parent) = row.parent => {
                self.set_unfolded(parent, false)
            }
            _ => self.list.move_selection(action),
        }
    }

    fn set_unfolded(&mut self, group_id: GroupId, is_unfolded: bool) {
        self.apply_revealed_stream();
        self.row_filter.fold_overrides.insert(group_id, is_unfolded);
    }

    fn apply_revealed_stream(&mut self) {
        if let Some(listing) = &self.listing {
            self.row_filter.apply_revealed_stream(&listing.tree);
        }
    }

    fn toggle_all_groups(&mut self) {
        let fold_mode = if self.has_folded_group() {
            FoldMode::AllUnfolded
        } else {
            FoldMode::AllFolded
        };
        self.row_filter = RowFilter {
            fold_mode,
            ..RowFilter::default()
        };
    }

    pub fn toggle_findings_only(&mut self) {
        self.row_filter.shows_findings_only = !self.row_filter.shows_findings_only;
        self.list.selected_index = 0;
    }

    pub fn set_query(&mut self, query: &str) {
        if self.row_filter.query != query {
            self.row_filter.query = query.into();
            self.list.selected_index = 0;
        }
    }

    /// Shows the tree again, with the selected match revealed.
    pub fn clear_filter(&mut self) {
        match self.get_selected_row().map(|row| row.subject) {
            Some(Subject::Stream(stream_id)) => self.reveal_stream(stream_id),
            _ => self.row_filter.clear_filter(),
        }
    }

    pub fn reveal_stream(&mut self, stream_id: StreamId) {
        self.apply_revealed_stream();
        self.row_filter.clear_filter();
        self.row_filter.revealed_stream = Some(stream_id);
        self.pending_selection = Some(Subject::Stream(stream_id));
    }

    /// Drops all ids, which a reload invalidates.
    pub fn reset(&mut self) {
        self.row_filter.revealed_stream = None;
        self.row_filter.fold_overrides.clear();
        self.tree_cache = Arc::default();
        self.listing = None;
        self.pending_selection = None;
    }
}

fn create_table<'a>(listing: &'a Listing, context: &'a Context) -> Table<'a> {
    Table {
        context,
        tree: &listing.tree,
        max_bytes: listing.max_bytes,
    }
}

fn measure_rows(listing: &Listing, visible_rows: &[Row], context: &Context) -> ContentWidths {
    let first_rows = listing.rows.iter().take(MEASURED_ROW_COUNT);
    create_table(listing, context).measure_rows(first_rows.chain(visible_rows).copied())
}
