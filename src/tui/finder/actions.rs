//! Lists what the finder can run: tab switches, the actions of keys, and debugger commands.

use crate::debugger::command::COMMANDS;
use crate::tui::actions::{self, Action, Binding, GLOBAL_SECTION, KeyHint, TAB_KEYS};
use crate::tui::tabs::registry::TABS;
use crate::workspace::Workspace;

/// These are only useful as keys.
const UNLISTED_ACTIONS: [Action; 6] = [
    Action::SelectTab,
    Action::Left,
    Action::Right,
    Action::Open,
    Action::Back,
    Action::Find,
];

#[derive(Clone, Copy)]
pub enum Invocation {
    SelectTab(usize),
    /// An action of the active view, or a global one.
    Action(Action),
    ActionInTab {
        action: Action,
        tab_index: usize,
    },
    Command {
        name: &'static str,
        has_arguments: bool,
    },
}

pub struct ActionItem {
    pub invocation: Invocation,
    pub name: String,
    /// The key, or the syntax of a command.
    pub detail: String,
}

/// `hints` are those of the active view.
pub fn list_action_items(hints: &[KeyHint], workspace: &Workspace) -> Vec<ActionItem> {
    let mut items = Vec::new();
    for (tab_index, tab) in TABS.iter().enumerate() {
        items.push(ActionItem {
            invocation: Invocation::SelectTab(tab_index),
            name: format!("Go to the {} tab", tab.title),
            detail: format!("key {}", TAB_KEYS[tab_index]),
        });
    }
    for binding in actions::iter_sections().flatten() {
        items.extend(create_binding_item(binding, hints));
    }
    if workspace.bundle.has_metadata() {
        for spec in COMMANDS {
            items.push(ActionItem {
                invocation: Invocation::Command {
                    name: spec.name,
                    has_arguments: !spec.syntax.is_empty(),
                },
                name: format!(":{} {}", spec.name, spec.syntax).trim_end().into(),
                detail: spec.help.into(),
            });
        }
    }
    items
}

/// An action that the active view lacks is listed if its section is named after a tab.
fn create_binding_item(binding: &Binding, hints: &[KeyHint]) -> Option<ActionItem> {
    let action = binding.action;
    if action.is_vertical_movement() || UNLISTED_ACTIONS.contains(&action) {
        return None;
    }
    let is_enabled = hints.iter().any(|hint| hint.action == action);
    let mut detail = format!("key {}", binding.keys[0]);
    let invocation = if is_enabled || binding.section == GLOBAL_SECTION {
        Invocation::Action(action)
    } else {
        let tab_index = TABS.iter().position(|tab| tab.title == binding.section)?;
        detail += &format!(" in {}", binding.section);
        Invocation::ActionInTab { action, tab_index }
    };
    Some(ActionItem {
        invocation,
        name: binding.help.into(),
        detail,
    })
}
