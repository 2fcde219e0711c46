//! The viewer's key hints, and its handling of actions, prompts and clicks.

use std::path::{Path, PathBuf};

use ratatui::layout::Position;

use super::cursor::SliceExtent;
use super::search::{Search, SearchTarget};
use super::source::SourceId;
use super::state::Viewer;
use crate::base::error::{Result, ensure};
use crate::base::text;
use crate::formats::NamedTensor;
use crate::services::export;
use crate::tensor::Tensor;
use crate::tui::actions::{self, Action, KeyHint};
use crate::tui::context::{Context, Effect, ViewerMode};
use crate::tui::prompt::PromptKind;
use crate::tui::theme::Focus;

/// Enabled with the values, but not shown in the footer.
const HIDDEN_ACTIONS: [Action; 7] = [
    Action::PreviousSlice,
    Action::NextInnerSlice,
    Action::PreviousInnerSlice,
    Action::ZoomIn,
    Action::ZoomOut,
    Action::NextInfinity,
    Action::CycleHistogramScale,
];

impl Viewer {
    /// Whether `action` is in the viewer's section of the key table.
    pub fn is_viewer_action(action: Action) -> bool {
        action.get_binding().section == Action::ToggleHeatMap.get_binding().section
    }

    /// Whether `action` makes the cursor jump to a value.
    pub fn moves_cursor(action: Action) -> bool {
        matches!(
            action,
            Action::NextNan
                | Action::NextInfinity
                | Action::GoToMinimum
                | Action::GoToMaximum
                | Action::GoToIndex
        )
    }

    pub fn list_key_hints(&self, focus: Focus) -> Vec<KeyHint> {
        let tensor = self.get_displayed_tensor();
        if tensor.is_some() && self.shows_distribution {
            return list_distribution_hints();
        }
        let mut hints = Vec::new();
        if self.reference_path.is_some() {
            hints.push(KeyHint::new(Action::Back, "end diff"));
        }
        if let Some(tensor) = tensor {
            hints.extend(self.list_value_hints(tensor, focus));
            hints.extend(actions::create_hidden_hints(&HIDDEN_ACTIONS));
        }
        hints
    }

    fn list_value_hints(&self, tensor: &Tensor, focus: Focus) -> Vec<KeyHint> {
        let has_several_values = tensor.len() > 1;
        let mut hints = Vec::new();
        if has_several_values {
            let label = if self.is_heat_map() {
                "grid"
            } else {
                "heat map"
            };
            hints.push(KeyHint::new(Action::ToggleHeatMap, label));
        }
        if self.cursor.has_slices() {
            let label = if self.is_feed() { "element" } else { "slice" };
            hints.push(KeyHint::new(Action::NextSlice, label));
        }
        if self.is_heat_map() && focus == Focus::Focused {
            hints.push(KeyHint::new(Action::ZoomIn, "zoom"));
        }
        if has_several_values && tensor.dtype.is_float() {
            hints.push(KeyHint::new(Action::NextNan, "NaN"));
        }
        if has_several_values {
            hints.push(KeyHint::new(Action::ToggleDistribution, "histogram"));
        }
        hints.push(KeyHint::new(Action::Compare, "diff"));
        hints.push(KeyHint::new(Action::Export, "export"));
        if tensor.shape.rank() > 1 {
            hints.push(KeyHint::new(Action::CycleAxes, "axes"));
        }
        if has_several_values {
            hints.push(KeyHint::new(Action::GoToIndex, "index"));
        }
        if self.is_heat_map() && self.cursor.has_slices() {
            let label = match self.get_slice_extent() {
                SliceExtent::All => "one slice",
                SliceExtent::AtCursor => "all slices",
            };
            hints.push(KeyHint::new(Action::ToggleAllSlices, label));
        }
        if has_several_values {
            hints.push(KeyHint::new(Action::GoToMinimum, "min"));
            hints.push(KeyHint::new(Action::GoToMaximum, "max"));
        }
        hints.push(KeyHint::new(Action::Copy, "copy"));
        hints
    }

    pub fn handle_action(&mut self, action: Action, context: &Context) -> Option<Effect> {
        let tensor = self.get_displayed_tensor()?.clone();
        self.search = Search::Idle;
        let effect = match action {
            Action::GoToIndex => Effect::OpenPrompt(PromptKind::GoToIndex, String::new()),
            Action::Export => {
                let name = &self.displayed_source.as_ref()?.name;
                Effect::OpenPrompt(PromptKind::Export, suggest_file_name(name))
            }
            Action::Compare => {
                let path = self.suggest_reference_path(context).map(text::format_path);
                Effect::OpenPrompt(PromptKind::Compare, path.unwrap_or_default())
            }
            Action::Copy => match tensor.read_scalar(self.cursor.get_flat_index()) {
                Ok(value) => Effect::CopyToClipboard(value.format_shortest(tensor.dtype)),
                Err(error) => Effect::ShowStatus(Err(error)),
            },
            _ => {
                self.update_display(action);
                return None;
            }
        };
        Some(effect)
    }

    fn update_display(&mut self, action: Action) {
        let shows_all_slices = self.get_slice_extent() == SliceExtent::All;
        let options = &mut self.heat_map_options;
        match action {
            Action::ToggleHeatMap => {
                self.mode = match self.mode {
                    ViewerMode::Grid => ViewerMode::HeatMap,
                    ViewerMode::HeatMap => ViewerMode::Grid,
                };
                self.shows_distribution = false;
            }
            Action::ToggleDistribution => self.shows_distribution = !self.shows_distribution,
            Action::CycleHistogramScale => self.histogram_scale = self.histogram_scale.get_next(),
            Action::ToggleAllSlices => options.slice_extent = options.slice_extent.get_opposite(),
            Action::ZoomIn if self.mode == ViewerMode::Grid => self.mode = ViewerMode::HeatMap,
            Action::ZoomIn if self.cursor.can_zoom_in() => options.zoom_level += 1,
            Action::ZoomOut => options.zoom_level = options.zoom_level.saturating_sub(1),
            Action::NextNan => self.search = Search::Running(SearchTarget::Nan),
            Action::NextInfinity => self.search = Search::Running(SearchTarget::Infinity),
            Action::GoToMinimum => self.search = Search::Running(SearchTarget::Minimum),
            Action::GoToMaximum => self.search = Search::Running(SearchTarget::Maximum),
            // While all slices are merged, the first step shows the slice at the cursor.
            Action::NextSlice
            | Action::PreviousSlice
            | Action::NextInnerSlice
            | Action::PreviousInnerSlice
                if shows_all_slices =>
            {
                options.slice_extent = SliceExtent::AtCursor;
            }
            _ => self.cursor.handle_action(action),
        }
    }

    /// Suggests the current reference, or else the run's last checkpoint.
    fn suggest_reference_path<'a>(&'a self, context: &'a Context) -> Option<&'a Path> {
        if let Some(path) = &self.reference_path {
            return Some(path);
        }
        let last_checkpoint = context.workspace.run.as_ref()?.saved_iterations.last()?;
        Some(&last_checkpoint.directory)
    }

    pub fn submit_prompt(
        &mut self,
        kind: PromptKind,
        input: &str,
        context: &Context,
    ) -> Option<Effect> {
        if input.is_empty() || self.displayed_source.is_none() {
            return None;
        }
        let result = match kind {
            PromptKind::GoToIndex => self.cursor.move_to_typed_index(input),
            PromptKind::Compare => self.start_comparison(input),
            PromptKind::Export => {
                match create_export_effect(self.get_named_tensor(context)?, input.into(), context) {
                    Ok(effect) => return Some(effect),
                    Err(error) => Err(error),
                }
            }
            PromptKind::Filter | PromptKind::Find | PromptKind::Command => Ok(()),
        };
        let error = result.err()?;
        Some(Effect::ShowStatus(Err(error)))
    }

    fn start_comparison(&mut self, path: &str) -> Result<()> {
        ensure!(
            Path::new(path).exists(),
            "there is no file or directory {}",
            text::quote(path)
        );
        self.reference_path = Some(path.into());
        self.mode = ViewerMode::HeatMap;
        self.shows_distribution = false;
        Ok(())
    }

    /// An entry of the bundle keeps its metadata.
    fn get_named_tensor(&self, context: &Context) -> Option<NamedTensor> {
        let source = self.displayed_source.as_ref()?;
        if let SourceId::Entry(entry_id) = source.id {
            return Some(context.workspace.bundle.entries[entry_id].data.clone());
        }
        Some(NamedTensor::new(&source.name, source.tensor.clone().ok()?))
    }

    /// Returns whether the click was on a value.
    pub fn handle_click(&mut self, position: Position) -> bool {
        if let Some(heat_map_cursor) = &mut self.heat_map_cursor
            && heat_map_cursor.handle_click(position)
        {
            self.cursor.move_to_index(heat_map_cursor.get_flat_index());
            return true;
        }
        let shows_values = self.get_displayed_tensor().is_some() && !self.shows_distribution;
        shows_values && self.cursor.handle_click(position)
    }

    /// Ends the search, the distribution or the comparison. Returns `false` if none is active.
    pub fn go_back(&mut self) -> bool {
        if matches!(self.search, Search::Running(_)) {
            self.search = Search::Idle;
        } else if self.shows_distribution {
            self.shows_distribution = false;
        } else if self.reference_path.is_some() {
            self.reference_path = None;
        } else {
            return false;
        }
        true
    }
}

fn list_distribution_hints() -> Vec<KeyHint> {
    let mut hints = vec![
        KeyHint::new(Action::ToggleDistribution, "values"),
        KeyHint::new(Action::CycleHistogramScale, "linear/log"),
    ];
    hints.extend(actions::create_hints(&[Action::Export, Action::Compare]));
    hints.extend(actions::create_hidden_hints(&[Action::ToggleHeatMap]));
    hints
}

fn suggest_file_name(tensor_name: &str) -> String {
    let stem = tensor_name.replace(
        |character: char| !character.is_alphanumeric() && character != '-',
        "_",
    );
    format!("{stem}.npy")
}

fn create_export_effect(tensor: NamedTensor, path: PathBuf, context: &Context) -> Result<Effect> {
    let path_label = text::format_path(&path);
    ensure!(!path.exists(), "{path_label} exists. Choose another name");
    let overwrite_policy = context.workspace.create_overwrite_policy(false);
    Ok(Effect::StartWrite(Box::new(move || {
        let report = export::export_tensor(tensor, &path, &overwrite_policy)?;
        let mut messages = vec![format!("wrote {path_label}")];
        messages.extend(report.notes);
        Ok(messages.join("; "))
    })))
}
