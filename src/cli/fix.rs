//! `fix`: repairs the files behind a finding.

use std::path::PathBuf;

use serde_json::json;

use super::args::PathArgs;
use super::output::{self, Output};
use crate::base::error::Result;
use crate::base::progress::Progress;
use crate::base::text;
use crate::services::fix::{self, FindingSelector, ReplacedFile};
use crate::workspace::WorkspaceOptions;
use crate::workspace::check::{self, Code};

/// Repair a finding of `check`, and keep the original file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ipuscope fix bundle/ --code shape-mismatch")]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// Repair the findings with this code
    #[arg(long, value_parser = check::parse_code)]
    code: Code,
    /// Only the finding about this name, and those that are grouped with it
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
    /// Change only this file
    #[arg(long)]
    file: Option<PathBuf>,
    /// The checkpoint that `check` was given
    #[arg(long = "ckpt", value_name = "PATH")]
    checkpoint: Option<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

fn describe_replacement(replaced: &ReplacedFile) -> String {
    let original = text::format_path(&replaced.original_path);
    let backup = text::format_path(&replaced.backup_path);
    match &replaced.new_path {
        Some(path) => format!(
            "wrote {}; the original is {backup}",
            text::format_path(path)
        ),
        None => format!("moved {original} to {backup}"),
    }
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    let options = WorkspaceOptions {
        checkpoint: args.checkpoint,
        ..args.paths.into_workspace_options()?
    };
    let selector = FindingSelector {
        code: args.code,
        subject: args.subject,
        file: args.file,
    };
    let replaced_files = fix::fix_findings(options, &selector, &Progress::default())?;
    if replaced_files.is_empty() {
        output::print_note("`check` reports no such finding, so nothing was changed");
    }
    let mut documents = Vec::new();
    for replaced in &replaced_files {
        output::print_note(describe_replacement(replaced));
        output::print_notes(&replaced.notes);
        documents.push(json!({
            "file": text::format_path(&replaced.original_path),
            "backup": text::format_path(&replaced.backup_path),
            "written": replaced.new_path.as_deref().map(text::format_path),
        }));
    }
    if args.json {
        output.print_json(&json!({ "files": documents }))?;
    }
    Ok(())
}
