//! The facts of the overview, which the UI and the plain-text output both show.

use std::collections::BTreeMap;

use super::contents::Workspace;
use crate::base::ids::{FileId, IdVec};
use crate::base::text;
use crate::bundle::run_directory::RunDirectory;
use crate::bundle::{Bundle, Direction, File};
use crate::compiler::plan::Plan;
use crate::formats::{Object, Role};

const MAX_OPTION_COUNT: usize = 20;

const MODE_LABEL: &str = "mode";

/// A group of streams or tensors.
pub struct Share {
    pub name: &'static str,
    pub count: usize,
    pub byte_count: u64,
}

pub struct Fact {
    pub label: &'static str,
    pub value: String,
}

impl Fact {
    fn new(label: &'static str, value: impl Into<String>) -> Self {
        Self {
            label,
            value: value.into(),
        }
    }
}

pub struct FileSummary {
    /// Escaped for a terminal.
    pub name: String,
    pub size: u64,
    pub contents: String,
}

pub struct Overview {
    pub facts: Vec<Fact>,
    pub files: Vec<FileSummary>,
    pub streams_by_role: Vec<Share>,
}

impl Overview {
    /// Returns whether the model trains and is pipelined, if there is a model.
    pub fn find_mode(&self) -> Option<&str> {
        let fact = self.facts.iter().find(|fact| fact.label == MODE_LABEL)?;
        Some(&fact.value)
    }
}

#[derive(Clone, Default)]
struct ObjectCounts {
    tensors: usize,
    feeds: usize,
    executables: usize,
    metadata: usize,
}

fn sum_by_role(bundle: &Bundle) -> Vec<Share> {
    let mut shares = BTreeMap::new();
    for stream in &bundle.streams {
        let sort_key = (stream.role == Role::NotSet, stream.role);
        let share = shares.entry(sort_key).or_insert(Share {
            name: stream.get_role_name(),
            count: 0,
            byte_count: 0,
        });
        share.count += 1;
        share.byte_count = share
            .byte_count
            .saturating_add(stream.count_transfer_bytes());
    }
    shares.into_values().collect()
}

fn count_objects(bundle: &Bundle) -> IdVec<FileId, ObjectCounts> {
    let mut counts: IdVec<FileId, _> = vec![ObjectCounts::default(); bundle.files.len()].into();
    for entry in &bundle.entries {
        if entry.data.is_feed {
            counts[entry.file].feeds += 1;
        } else {
            counts[entry.file].tensors += 1;
        }
    }
    for program in &bundle.programs {
        if matches!(program.object, Object::Executable { .. }) {
            counts[program.file].executables += 1;
        } else {
            counts[program.file].metadata += 1;
        }
    }
    counts
}

fn summarize_file(file: &File, counts: &ObjectCounts) -> FileSummary {
    let mut contents = Vec::new();
    match &file.read_failure {
        Some(failure) if failure.is_truncated => contents.push("✗ truncated".into()),
        Some(_) => contents.push("! unreadable".into()),
        None => {}
    }
    for (count, noun) in [(counts.tensors, "tensor"), (counts.feeds, "feed")] {
        if count > 0 {
            contents.push(text::format_count(count, noun));
        }
    }
    for (count, noun) in [
        (counts.executables, "executable"),
        (counts.metadata, "metadata"),
    ] {
        match count {
            0 => {}
            1 => contents.push(noun.into()),
            _ => contents.push(text::format_count(count, noun)),
        }
    }
    FileSummary {
        name: file.format_label(),
        size: file.size,
        contents: contents.join(", "),
    }
}

fn describe_tensors(bundle: &Bundle) -> String {
    let lengths = bundle
        .entries
        .iter()
        .map(|entry| entry.data.tensor.len() as u64);
    let value_count = text::format_si_count(lengths.fold(0, u64::saturating_add));
    format!("{}, {value_count} values", bundle.entries.len())
}

fn list_model_facts(plan: &Plan) -> [Fact; 2] {
    let ops = text::format_count(plan.graph.ops.len(), "op");
    let ipus = text::format_count(plan.ipu_count, "IPU");
    let mode = if plan.is_training() {
        "training"
    } else {
        "inference"
    };
    let suffix = if plan.is_pipelined { ", pipelined" } else { "" };
    [
        Fact::new("model", format!("{ops} on {ipus}")),
        Fact::new(MODE_LABEL, format!("{mode}{suffix}")),
    ]
}

fn describe_run(run: &RunDirectory) -> String {
    let checkpoint_count = run.iter_checkpoint_files().count();
    let mut description = text::format_count(checkpoint_count, "checkpoint");
    if checkpoint_count < run.saved_iterations.len() {
        description += ", ! killed";
    }
    description
}

impl Workspace {
    fn list_program_facts(&self) -> Vec<Fact> {
        let bundle = &self.bundle;
        let origin = if self.is_compiled {
            "compiled by ipuscope"
        } else if bundle.has_popart_handles() {
            "PopART handles"
        } else {
            "TensorFlow handles"
        };
        let suffix = if bundle.is_verified { ", verified" } else { "" };
        let ipus = text::format_count(bundle.ipu_count(), "IPU");
        let replicas = text::format_count(bundle.replica_count(), "replica");
        let input_count = bundle
            .streams
            .iter()
            .filter(|stream| stream.direction == Direction::In)
            .count();
        let output_count = bundle.streams.len() - input_count;
        let mut facts = vec![
            Fact::new("kind", format!("{origin}{suffix}")),
            Fact::new("device", format!("{ipus}, {replicas}")),
            Fact::new("streams", format!("{input_count} in, {output_count} out")),
        ];
        if !bundle.feeds.is_empty() {
            facts.push(Fact::new("batches/step", self.batches.describe()));
        }
        facts
    }

    fn list_facts(&self) -> Vec<Fact> {
        let bundle = &self.bundle;
        let mut facts = Vec::new();
        if let Some(executable) = bundle.executable() {
            facts.push(Fact::new(
                "executable",
                text::escape(&executable.name).into_owned(),
            ));
        }
        if bundle.has_metadata() {
            facts.extend(self.list_program_facts());
        } else if !bundle.files.is_empty() {
            facts.push(Fact::new("tensors", describe_tensors(bundle)));
        }
        if let Some(plan) = self.plan() {
            facts.extend(list_model_facts(plan));
        } else if bundle.has_metadata() {
            facts.push(Fact::new("model", "none: transfers only"));
        }
        if let Some(start) = self.start_checkpoint() {
            facts.push(Fact::new("starts from", text::format_path(&start.source)));
        }
        if let Some(run) = &self.run {
            facts.push(Fact::new("run", describe_run(run)));
        }
        let options = bundle
            .config
            .engine_options
            .iter()
            .chain(&bundle.config.device_options);
        for (name, value) in options.take(MAX_OPTION_COUNT) {
            let assignment = match value.as_str() {
                Some(string) => format!("{name} = {string}"),
                None => format!("{name} = {value}"),
            };
            facts.push(Fact::new("option", text::escape(&assignment).into_owned()));
        }
        facts
    }

    pub fn build_overview(&self) -> Overview {
        let bundle = &self.bundle;
        let mut files = Vec::new();
        for (file, counts) in bundle.files.iter().zip(&count_objects(bundle)) {
            files.push(summarize_file(file, counts));
        }
        Overview {
            facts: self.list_facts(),
            files,
            streams_by_role: sum_by_role(bundle),
        }
    }
}
