//! The tensor viewer as a full-screen view, for a value of the engine or a fixed tensor.

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use super::engine_keys::{get_engine_command, list_movement_hints};
use super::pane::draw_notice;
use super::viewer::{SourceId, TensorSource, Viewer};
use crate::engine::inspect::{Inspection, InspectionTarget};
use crate::tui::actions::{Action, KeyHint};
use crate::tui::context::{Context, Effect, InspectRequest, View};
use crate::tui::prompt::PromptKind;
use crate::tui::theme::Focus;

pub struct ValueOverlay {
    /// The value to read from each new snapshot. `None` if the viewer's source is fixed.
    live_target: Option<InspectionTarget>,
    viewer: Viewer,
}

impl ValueOverlay {
    pub fn new(request: InspectRequest, context: &Context) -> Self {
        match request {
            InspectRequest::Live {
                target,
                cursor_index,
            } => Self::from_target(target, cursor_index),
            InspectRequest::Fixed(fixed) => {
                let mut viewer = Viewer::default();
                viewer.mode = fixed.mode;
                viewer.pending_index = fixed.cursor_index;
                viewer.set_source(TensorSource::from_fixed(allocate_source_id(context), fixed));
                Self {
                    live_target: None,
                    viewer,
                }
            }
        }
    }

    /// Shows the whole tensor, with the cursor at the start of the inspected slice. The result of
    /// an expression is fixed.
    pub fn for_values(inspection: Inspection, context: &Context) -> Self {
        let Some(target) = inspection.target else {
            return Self::from_inspection(inspection, context);
        };
        let cursor_index = inspection.slice.as_ref().map(|slice| slice.first_index);
        Self::from_target(target, cursor_index)
    }

    /// Shows the distribution. Only that of a whole tensor follows the engine.
    pub fn for_statistics(inspection: Inspection, context: &Context) -> Self {
        let mut overlay = match inspection.target {
            Some(target) if inspection.slice.is_none() => Self::from_target(target, None),
            _ => Self::from_inspection(inspection, context),
        };
        overlay.viewer.shows_distribution = true;
        overlay
    }

    fn from_inspection(inspection: Inspection, context: &Context) -> Self {
        let mut viewer = Viewer::default();
        let source = TensorSource::from_inspection(allocate_source_id(context), inspection);
        viewer.set_source(source);
        Self {
            live_target: None,
            viewer,
        }
    }

    fn from_target(target: InspectionTarget, cursor_index: Option<usize>) -> Self {
        let mut viewer = Viewer::default();
        viewer.pending_index = cursor_index;
        Self {
            live_target: Some(target),
            viewer,
        }
    }
}

fn allocate_source_id(context: &Context) -> SourceId {
    SourceId::Fixed(context.serial_numbers.allocate_number())
}

impl View for ValueOverlay {
    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &mut Context) {
        if let Some(target) = self.live_target {
            if let Some(error) = context.get_engine_error() {
                let message = format!("There are no values: {error}");
                return draw_notice(area, buffer, context.theme.dim(), &message);
            }
            if let Some(snapshot) = context.get_snapshot() {
                self.viewer
                    .set_source(TensorSource::from_snapshot(snapshot, target));
            }
        }
        self.viewer.draw(area, buffer, context, Focus::Focused);
    }

    fn list_key_hints(&self, context: &Context) -> Vec<KeyHint> {
        let mut hints = vec![KeyHint::new(Action::Back, "back")];
        hints.extend(self.viewer.list_key_hints(Focus::Focused));
        if self.live_target.is_some() {
            hints.extend(list_movement_hints(context));
        }
        hints.push(KeyHint::new(Action::EnterCommand, "command"));
        hints
    }

    fn handle_action(&mut self, action: Action, context: &mut Context) -> Option<Effect> {
        match get_engine_command(action, context) {
            Some(command) => Some(Effect::RunCommand(command)),
            None => self.viewer.handle_action(action, context),
        }
    }

    fn handle_click(&mut self, position: Position) -> bool {
        self.viewer.handle_click(position);
        false
    }

    /// A reload closes the overlay.
    fn reset(&mut self) {}

    fn go_back(&mut self) -> bool {
        self.viewer.go_back()
    }

    fn submit_prompt(
        &mut self,
        kind: PromptKind,
        text: &str,
        context: &mut Context,
    ) -> Option<Effect> {
        self.viewer.submit_prompt(kind, text, context)
    }
}
