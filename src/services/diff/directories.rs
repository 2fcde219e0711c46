//! Compares the files of two directories that opening them as bundles or runs does not read.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::bundles::has_same_content;
use super::options::Differ;
use super::outcome::{ItemKind, Outcome, Status};
use crate::base::error::{Context, Result, ensure};
use crate::base::text;
use crate::bundle::run_directory::RunDirectory;
use crate::bundle::{Bundle, files};
use crate::formats::{self, DirectoryScan};

/// Symbolic links can give a directory a number of paths that is exponential in the tree's size.
const MAX_PATHS_PER_DIRECTORY: usize = 1000;

/// The part of a directory tree that is compared file by file.
#[derive(Default)]
pub struct ExtraFiles {
    /// Full paths by their path relative to the root.
    pub paths: BTreeMap<PathBuf, PathBuf>,
    /// ONNX external data, which is compared through its model.
    pub external_data: HashSet<PathBuf>,
    /// The models that were opened to find `external_data`, retained for their comparison.
    models: HashMap<PathBuf, Bundle>,
}

impl ExtraFiles {
    /// A `root` that is a file has no extra files.
    pub fn from_directory(root: &Path, run: Option<&RunDirectory>) -> Result<Self> {
        let mut extra = Self::default();
        if !root.is_dir() {
            return Ok(extra);
        }
        let opened_paths = list_opened_paths(root, run)?;
        let mut tree = FileTree::default();
        tree.add_directory(root, root.canonicalize().with_path(root)?)?;
        for path in &tree.file_paths {
            if formats::find_format_by_extension(path).is_some_and(|format| format.is_model)
                && let Ok(model) = open_file(path)
            {
                for file in &model.files {
                    extra
                        .external_data
                        .extend(file.dependencies.iter().cloned());
                }
                extra.models.insert(path.clone(), model);
            }
        }
        for path in tree.file_paths {
            if !opened_paths.contains(&path) && !extra.external_data.contains(&path) {
                let relative_path = path.strip_prefix(root).unwrap_or(&path).to_owned();
                extra.paths.insert(relative_path, path);
            }
        }
        Ok(extra)
    }

    /// Removes, from both sides, each relative path for which `is_relevant` accepts neither file.
    pub fn retain_pairs(&mut self, other: &mut Self, is_relevant: fn(&Path) -> bool) {
        let mut retained = HashSet::new();
        for (relative_path, path) in self.paths.iter().chain(&other.paths) {
            if !retained.contains(relative_path) && is_relevant(path) {
                retained.insert(relative_path.clone());
            }
        }
        self.paths.retain(|path, _| retained.contains(path));
        other.paths.retain(|path, _| retained.contains(path));
    }

    fn take_bundle(&mut self, path: &Path) -> Result<Bundle> {
        match self.models.remove(path) {
            Some(model) => Ok(model),
            None => open_file(path),
        }
    }
}

pub fn open_file(path: &Path) -> Result<Bundle> {
    Bundle::open(&[path.into()], None)
}

/// Whether the extension alone shows that the file has tensors or a model, which `.json` does not.
pub fn has_data_extension(path: &Path) -> bool {
    formats::find_format_by_extension(path)
        .is_some_and(|format| format.scan_in_directory != DirectoryScan::OnlyRunOutputs)
}

/// As [`has_data_extension`], but opens a file whose extension is ambiguous.
pub fn is_data_file(path: &Path) -> bool {
    if has_data_extension(path) {
        return true;
    }
    formats::find_format_by_extension(path).is_some()
        && open_file(path).is_ok_and(|bundle| {
            !bundle.entries.is_empty()
                && bundle.files.iter().all(|file| file.read_failure.is_none())
        })
}

fn list_opened_paths(root: &Path, run: Option<&RunDirectory>) -> Result<HashSet<PathBuf>> {
    let directories = match run {
        Some(run) => run
            .saved_iterations
            .iter()
            .map(|saved| saved.directory.clone())
            .collect(),
        None => vec![root.to_owned()],
    };
    let mut paths = HashSet::new();
    for directory in directories {
        for (path, _) in files::expand_paths(&[directory], run.is_some())? {
            paths.insert(path);
        }
    }
    if let Some(run) = run {
        paths.extend(run.iter_checkpoint_files().cloned());
    }
    Ok(paths)
}

/// Lists files recursively, except hidden entries and symbolic links to an ancestor directory.
#[derive(Default)]
struct FileTree {
    file_paths: Vec<PathBuf>,
    /// The canonical paths of the directories that are being listed.
    ancestors: Vec<PathBuf>,
    visit_counts: HashMap<PathBuf, usize>,
}

impl FileTree {
    fn add_directory(&mut self, directory: &Path, canonical_path: PathBuf) -> Result<()> {
        if self
            .ancestors
            .iter()
            .any(|ancestor| ancestor.starts_with(&canonical_path))
        {
            return Ok(());
        }
        let visit_count = self.visit_counts.entry(canonical_path.clone()).or_default();
        *visit_count += 1;
        ensure!(
            *visit_count <= MAX_PATHS_PER_DIRECTORY,
            "{}: symbolic links lead to this directory more than {MAX_PATHS_PER_DIRECTORY} times",
            text::format_path(&canonical_path)
        );
        self.ancestors.push(canonical_path.clone());
        for entry in files::list_entries(directory)? {
            let path = &entry.path;
            if text::format_file_name(path).starts_with('.') {
                continue;
            }
            if !entry.is_directory() {
                self.file_paths.push(entry.path);
            } else if entry.is_symbolic_link() {
                self.add_directory(path, path.canonicalize().with_path(path)?)?;
            } else {
                let name = path.file_name().unwrap_or_default();
                self.add_directory(path, canonical_path.join(name))?;
            }
        }
        self.ancestors.pop();
        Ok(())
    }
}

impl Differ<'_> {
    pub fn compare_extra_files(
        &self,
        actual: &mut ExtraFiles,
        expected: &mut ExtraFiles,
    ) -> Result<Vec<Outcome>> {
        let mut relative_paths: BTreeSet<PathBuf> = actual.paths.keys().cloned().collect();
        relative_paths.extend(expected.paths.keys().cloned());
        let mut outcomes = Vec::new();
        for relative_path in relative_paths {
            let name = text::decode_name(relative_path.as_os_str().as_encoded_bytes());
            let actual_path = actual.paths.get(&relative_path).cloned();
            let expected_path = expected.paths.get(&relative_path).cloned();
            match (actual_path, expected_path) {
                (Some(actual_path), Some(expected_path)) => {
                    if self.are_identical_files(&actual_path, &expected_path) {
                        outcomes.push(create_outcome(&name, Status::Equal, "identical bytes"));
                        continue;
                    }
                    let actual_bundle = actual.take_bundle(&actual_path);
                    let expected_bundle = expected.take_bundle(&expected_path);
                    outcomes.extend(self.compare_files(&name, actual_bundle, expected_bundle)?);
                }
                (Some(path), None) if self.may_have_selected_tensor(actual, &path) => {
                    outcomes.push(create_outcome(&name, Status::OnlyA, "a file"));
                }
                (None, Some(path)) if self.may_have_selected_tensor(expected, &path) => {
                    outcomes.push(create_outcome(&name, Status::OnlyB, "a file"));
                }
                _ => {}
            }
        }
        Ok(outcomes)
    }

    /// False for files that must be compared tensor by tensor, even if their bytes are the same.
    fn are_identical_files(&self, actual: &Path, expected: &Path) -> bool {
        !self.has_name_pattern()
            && !has_data_extension(actual)
            && has_same_content(actual, expected)
    }

    fn may_have_selected_tensor(&self, extra: &mut ExtraFiles, path: &Path) -> bool {
        if !self.has_name_pattern() {
            return true;
        }
        let Ok(bundle) = extra.take_bundle(path) else {
            return true;
        };
        bundle
            .entries
            .iter()
            .any(|entry| self.is_selected(&entry.data.name))
            || bundle
                .files
                .iter()
                .any(|file| file.may_have_unread_tensor(|name| self.is_selected(name)))
    }

    fn compare_files(
        &self,
        name: &str,
        actual: Result<Bundle>,
        expected: Result<Bundle>,
    ) -> Result<Vec<Outcome>> {
        let actual = actual.and_then(Bundle::require_readable);
        let expected = expected.and_then(Bundle::require_readable);
        let (mut actual, mut expected) = match (actual, expected) {
            (Ok(actual), Ok(expected)) => (actual, expected),
            (Err(error), _) | (_, Err(error)) => {
                let note = if has_data_extension(Path::new(name)) {
                    &error.to_string()
                } else {
                    "the files hold no readable tensors, \
                     and their content is not known to be the same"
                };
                return Ok(vec![create_outcome(name, Status::NotComparable, note)]);
            }
        };
        if let Some(dtype) = self.options.byte_dtype {
            // The errors are ignored, because a file need not have byte tensors.
            actual.reinterpret_byte_tensors(dtype).ok();
            expected.reinterpret_byte_tensors(dtype).ok();
        }
        let mut outcomes = self.compare_tensors_and_programs(&actual, &expected)?;
        for outcome in &mut outcomes {
            outcome.name = format!("{name}:{}", outcome.name);
            for change in &mut outcome.changes {
                change.message = format!("{}: {}", text::escape(name), change.message);
            }
        }
        Ok(outcomes)
    }
}

fn create_outcome(name: &str, status: Status, note: &str) -> Outcome {
    Outcome::new(ItemKind::File, name, status, note)
}
