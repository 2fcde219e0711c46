//! The table of tabs, from which the header, the number keys and their help are derived.

use super::checkpoints::CheckpointsTab;
use super::engine::{EngineTab, QueryPanes};
use super::graph::GraphTab;
use super::overview::OverviewTab;
use super::streams::StreamsTab;
use super::tensors::TensorsTab;
use crate::tui::context::{Link, View};
use crate::workspace::Workspace;

/// What the app can navigate to without a number key: at the start, by a link or after a reload.
#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    Summary,
    Streams,
    Tensors,
    Checkpoints,
    /// The app starts the debugger for the tab that has this destination.
    Engine,
    Ops,
}

impl Destination {
    pub fn from_link(link: Link) -> Self {
        match link {
            Link::Stream(_) => Self::Streams,
            Link::Entry(_) => Self::Tensors,
            Link::Op(_) => Self::Ops,
            Link::Checkpoint { .. } => Self::Checkpoints,
            Link::Transfer(_) => Self::Engine,
            Link::Checkpoints => Self::Checkpoints,
        }
    }

    /// Chooses where the UI starts. Files without an executable open on what they contain.
    pub fn from_workspace(workspace: &Workspace) -> Self {
        let bundle = &workspace.bundle;
        if !bundle.executables.is_empty() || !bundle.describe_read_failures().is_empty() {
            Self::Summary
        } else if workspace.model.is_some() {
            Self::Ops
        } else if !bundle.entries.is_empty() {
            Self::Tensors
        } else {
            Self::Checkpoints
        }
    }

    pub fn find_tab_index(self) -> usize {
        let index = TABS.iter().position(|tab| tab.destinations.contains(&self));
        index.expect("every destination has a tab")
    }
}

pub struct TabDefinition {
    pub title: &'static str,
    pub create_view: fn() -> Box<dyn View>,
    /// Empty for a tab that only the keys and the mouse open.
    pub destinations: &'static [Destination],
}

/// At most nine tabs, in the order of their number keys.
pub const TABS: &[TabDefinition] = &[
    TabDefinition {
        title: "Overview",
        create_view: create_view::<OverviewTab>,
        destinations: &[Destination::Summary],
    },
    TabDefinition {
        title: "Streams",
        create_view: create_view::<StreamsTab>,
        destinations: &[Destination::Streams],
    },
    TabDefinition {
        title: "Tensors",
        create_view: create_view::<TensorsTab>,
        destinations: &[Destination::Tensors],
    },
    TabDefinition {
        title: "Checkpoints",
        create_view: create_view::<CheckpointsTab>,
        destinations: &[Destination::Checkpoints],
    },
    TabDefinition {
        title: "Engine",
        create_view: create_view::<QueryPanes<EngineTab>>,
        destinations: &[Destination::Engine],
    },
    TabDefinition {
        title: "Graph",
        create_view: create_view::<GraphTab>,
        destinations: &[Destination::Ops],
    },
];

fn create_view<Tab: View + Default + 'static>() -> Box<dyn View> {
    Box::new(Tab::default())
}
