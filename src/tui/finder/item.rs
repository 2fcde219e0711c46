//! The items that the finder searches, and the label and detail of each.

use std::sync::{Arc, OnceLock};

use super::actions::ActionItem;
use crate::base::ids::{EntryId, OpId, StreamId, iter_ids};
use crate::base::text;
use crate::bundle::Direction;
use crate::bundle::run_directory::{RunDirectory, SavedIteration};
use crate::services::history::find_current_run;
use crate::workspace::Workspace;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ItemKind {
    Stream,
    Tensor,
    Op,
    Checkpoint,
    Action,
}

impl ItemKind {
    pub const ALL: [Self; 5] = [
        Self::Stream,
        Self::Tensor,
        Self::Op,
        Self::Checkpoint,
        Self::Action,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stream => "stream",
            Self::Tensor => "tensor",
            Self::Op => "op",
            Self::Checkpoint => "checkpoint",
            Self::Action => "action",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Item {
    Stream(StreamId),
    Entry(EntryId),
    Op(OpId),
    /// `iteration` is `None` if the directory is not numbered.
    Checkpoint {
        iteration: Option<u64>,
    },
    /// An index into [`Catalog::actions`].
    Action(usize),
}

impl Item {
    pub fn kind(self) -> ItemKind {
        match self {
            Self::Stream(_) => ItemKind::Stream,
            Self::Entry(_) => ItemKind::Tensor,
            Self::Op(_) => ItemKind::Op,
            Self::Checkpoint { .. } => ItemKind::Checkpoint,
            Self::Action(_) => ItemKind::Action,
        }
    }
}

/// The text that a query is matched against: a name, and optionally a second one. It is escaped.
pub struct Label {
    pub text: String,
    /// The byte length of the first name.
    pub name_length: usize,
}

impl Label {
    /// Omits `alias` if it is empty or equal to `name`.
    fn new(name: &str, alias: &str) -> Self {
        let mut label = text::escape(name).into_owned();
        let name_length = label.len();
        if !alias.is_empty() && alias != name {
            label += "  ";
            label += &text::escape(alias);
        }
        Self {
            text: label,
            name_length,
        }
    }
}

/// Everything that can be found.
#[derive(Clone)]
pub struct Catalog {
    pub workspace: Arc<Workspace>,
    pub actions: Arc<Vec<ActionItem>>,
    /// Listed by the first matching job, to include the checkpoints written since the start.
    run: Arc<OnceLock<Option<RunDirectory>>>,
}

impl Catalog {
    pub fn new(workspace: Arc<Workspace>, actions: Arc<Vec<ActionItem>>) -> Self {
        Self {
            workspace,
            actions,
            run: Arc::default(),
        }
    }

    fn get_run(&self) -> Option<&RunDirectory> {
        self.run
            .get_or_init(|| find_current_run(&self.workspace))
            .as_ref()
    }

    pub fn iter_items(&self) -> impl Iterator<Item = Item> {
        let bundle = &self.workspace.bundle;
        let op_count = self.workspace.plan().map_or(0, |plan| plan.graph.ops.len());
        let actions = (0..self.actions.len()).map(Item::Action);
        iter_ids(bundle.streams.len())
            .map(Item::Stream)
            .chain(iter_ids(bundle.entries.len()).map(Item::Entry))
            .chain(iter_ids(op_count).map(Item::Op))
            .chain(self.list_checkpoints())
            .chain(actions)
    }

    fn list_checkpoints(&self) -> Vec<Item> {
        let mut items = Vec::new();
        if let Some(run) = self.get_run() {
            for saved in &run.saved_iterations {
                let iteration = run.is_numbered.then_some(saved.iteration);
                items.push(Item::Checkpoint { iteration });
            }
        } else if let Some(start) = self.workspace.start_checkpoint() {
            let iteration = start.iteration;
            items.push(Item::Checkpoint { iteration });
        }
        items
    }

    pub fn create_label(&self, item: Item) -> Label {
        let bundle = &self.workspace.bundle;
        match item {
            Item::Stream(stream_id) => {
                let stream = &bundle.streams[stream_id];
                if stream.handle.contains(&stream.name) {
                    Label::new(&stream.handle, "")
                } else {
                    Label::new(&stream.name, &stream.handle)
                }
            }
            Item::Entry(entry_id) => Label::new(&bundle.entries[entry_id].data.name, ""),
            Item::Op(op_id) => {
                let plan = self.workspace.plan().expect("ops are listed from the plan");
                let node = &plan.graph.ops[op_id].node;
                Label::new(&node.name, &node.op_type)
            }
            Item::Checkpoint { iteration } => match iteration {
                Some(iteration) => {
                    Label::new(&format!("checkpoint after iteration {iteration}"), "")
                }
                None => Label::new("checkpoint", ""),
            },
            Item::Action(index) => Label::new(&self.actions[index].name, ""),
        }
    }

    /// Returns what distinguishes `item` from others of its name. It is not escaped.
    pub fn format_detail(&self, item: Item) -> String {
        let bundle = &self.workspace.bundle;
        match item {
            Item::Stream(stream_id) => {
                let stream = &bundle.streams[stream_id];
                let direction = match stream.direction {
                    Direction::In => "in",
                    Direction::Out => "out",
                };
                format!("{} · {direction} · {}", stream.ty, stream.get_role_name())
            }
            Item::Entry(entry_id) => {
                let file_name = text::format_file_name(&bundle.get_entry_file(entry_id).path);
                let tensor_type = bundle.entries[entry_id].data.format_type();
                format!("{tensor_type} · {file_name}")
            }
            Item::Op(op_id) => {
                let plan = self.workspace.plan().expect("ops are listed from the plan");
                let op = &plan.graph.ops[op_id];
                match op.iter_outputs().next() {
                    Some(output) => {
                        format!("{} · IPU {}", plan.graph[output].format_type(), op.ipu)
                    }
                    None => format!("IPU {}", op.ipu),
                }
            }
            Item::Checkpoint { iteration } => self.describe_checkpoint(iteration),
            Item::Action(index) => self.actions[index].detail.clone(),
        }
    }

    fn describe_checkpoint(&self, iteration: Option<u64>) -> String {
        let path = match self.find_saved_iteration(iteration) {
            Some(saved) => saved.positions_file.as_ref(),
            None => self.workspace.start_checkpoint().map(|start| &start.source),
        };
        match path {
            Some(path) => text::format_path(path),
            None => "unfinished".into(),
        }
    }

    fn find_saved_iteration(&self, iteration: Option<u64>) -> Option<&SavedIteration> {
        let saved_iterations = &self.get_run()?.saved_iterations;
        let index =
            saved_iterations.partition_point(|saved| saved.iteration < iteration.unwrap_or(0));
        saved_iterations.get(index)
    }
}
