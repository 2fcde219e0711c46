//! Opens the workspace again on a background thread, and then replaces the current one.

use std::sync::Arc;
use std::thread;

use super::message::{LoadedWorkspace, Message};
use super::state::App;
use crate::base::error::Result;
use crate::base::text;
use crate::services::tensor_summaries::TensorSummaries;
use crate::tui::file_watcher::WatchList;
use crate::tui::tabs::registry::Destination;
use crate::workspace::{Workspace, WorkspaceOptions};

impl App {
    pub(super) fn start_reload(
        &mut self,
        options: WorkspaceOptions,
        destination: Option<Destination>,
    ) {
        let sender = self.sender.clone();
        self.is_reloading = true;
        thread::spawn(move || {
            let result = load_workspace(options, destination);
            let _ = sender.send(Message::Reloaded(result));
        });
    }

    pub(super) fn finish_reload(&mut self, result: Result<LoadedWorkspace>) {
        self.is_reloading = false;
        match result {
            Ok(loaded) => {
                self.status = Some(Ok(describe_reload(&self.context.workspace, &loaded)));
                self.replace_workspace(loaded);
            }
            Err(error) => self.status = Some(Err(error)),
        }
    }

    fn replace_workspace(&mut self, loaded: LoadedWorkspace) {
        if let Some(snapshot) = self.context.get_snapshot() {
            self.setup_commands.extend(snapshot.list_setup_commands());
        }
        self.cancel_startup_commands("the files were read again");
        self.generation += 1;
        self.context.tensor_summaries = Arc::new(TensorSummaries::new(&loaded.workspace.bundle));
        self.context.workspace = loaded.workspace;
        self.context.finding_index = Arc::default();
        self.context.debugger = None;
        self.context.jobs.clear();
        self.watch_files(loaded.watch_list);
        self.overlay = None;
        for tab in &mut self.tabs {
            tab.reset();
        }
        if let Some(destination) = loaded.destination {
            self.active_tab_index = destination.find_tab_index();
        }
    }
}

fn load_workspace(
    options: WorkspaceOptions,
    destination: Option<Destination>,
) -> Result<LoadedWorkspace> {
    let workspace = Workspace::open(options)?;
    Ok(LoadedWorkspace {
        watch_list: WatchList::from_workspace(&workspace),
        workspace: Arc::new(workspace),
        destination,
    })
}

fn describe_reload(previous: &Workspace, loaded: &LoadedWorkspace) -> String {
    let has_pipeline = loaded.workspace.options.pipeline;
    if has_pipeline != previous.options.pipeline {
        let preposition = if has_pipeline { "with" } else { "without" };
        return format!("planned {preposition} a pipeline");
    }
    if loaded.destination != Some(Destination::Engine) {
        return "read the files again".into();
    }
    match loaded.workspace.start_checkpoint() {
        Some(start) => format!(
            "the engine starts from {}",
            text::format_path(&start.source)
        ),
        None => "the engine starts from the beginning".into(),
    }
}
