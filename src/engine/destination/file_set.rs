//! Finds the checkpoint files that already exist in an output directory.

use std::fs;
use std::path::{Path, PathBuf};

use super::foreign_results;
use super::layout::{Availability, Layout};
use crate::base::error::{Context, Result};
use crate::base::text;
use crate::bundle::checkpoint::{self, POSITIONS_FILE, WEIGHTS_FILE};
use crate::bundle::{files, run_directory};
use crate::formats::output;
use crate::tensor::storage::InputFile;

const MAX_POSITIONS_FILE_BYTES: u64 = 16 << 20;

/// Returns the file name. The two names that are read in any letter case are in lower case.
pub fn normalize_file_name(path: &Path) -> String {
    let name = text::format_file_name(path);
    for fixed_name in [POSITIONS_FILE, WEIGHTS_FILE] {
        if name.eq_ignore_ascii_case(fixed_name) {
            return fixed_name.into();
        }
    }
    name
}

/// Whether both files are readable and have the same contents.
pub fn has_same_bytes(left: &Path, right: &Path) -> bool {
    let (Ok(left), Ok(right)) = (InputFile::open(left), InputFile::open(right)) else {
        return false;
    };
    let left_bytes = left.to_region().to_byte_tensor();
    let right_bytes = right.to_region().to_byte_tensor();
    left.len() == right.len() && left_bytes.has_same_bytes(&right_bytes).unwrap_or(false)
}

/// Whether `path` is a `ckpt.json` in the runner's format, even a damaged one. Other tools use that
/// name too.
fn is_checkpoint_file(path: &Path) -> bool {
    if !checkpoint::is_positions_file(path) {
        return false;
    }
    let Ok(file) = InputFile::open(path) else {
        return false;
    };
    if file.len() > MAX_POSITIONS_FILE_BYTES {
        return false;
    }
    let Ok(bytes) = file.to_region().read_to_vec() else {
        return false;
    };
    let contents = text::decode_text(&bytes);
    matches!(contents.trim(), "" | "null" | "{}") || contents.contains("\"infeeds\"")
}

/// The files in one directory that have a name from [`Layout::files`], and in a checkpoint
/// also the outfeeds of other bundles.
pub struct FileSet {
    pub directory: PathBuf,
    /// `None` for the output directory itself.
    pub iteration: Option<u64>,
    /// `ckpt.json` is first, so that a partly removed set is not a checkpoint.
    pub files: Vec<PathBuf>,
    pub is_checkpoint: bool,
    /// The JSON tensors in a checkpoint of another bundle, which may be its outputs.
    pub foreign_outputs: Vec<PathBuf>,
}

impl FileSet {
    /// Reads the output directory itself, then its numbered subdirectories in ascending order.
    pub fn read_all(output_directory: &Path, layout: &Layout) -> Result<Vec<Self>> {
        let mut file_sets = vec![Self::read(output_directory, None, layout)?];
        for path in files::list_directory(output_directory)? {
            if let Some(iteration) = run_directory::parse_iteration(&path)
                && path.is_dir()
            {
                file_sets.push(Self::read(&path, Some(iteration), layout)?);
            }
        }
        file_sets.sort_by_key(|set| set.iteration);
        Ok(file_sets)
    }

    fn read(directory: &Path, iteration: Option<u64>, layout: &Layout) -> Result<Self> {
        let mut files = Vec::new();
        let mut other_files = Vec::new();
        for path in files::list_directory(directory)? {
            if path.is_dir() {
                continue;
            }
            if layout.files.contains_key(&normalize_file_name(&path)) {
                files.push(path);
            } else {
                other_files.push(path);
            }
        }
        files.sort_by_key(|path| !checkpoint::is_positions_file(path));
        let is_checkpoint = files.first().is_some_and(|path| is_checkpoint_file(path));
        let mut set = Self {
            directory: directory.into(),
            iteration,
            files,
            is_checkpoint,
            foreign_outputs: Vec::new(),
        };
        if is_checkpoint {
            set.add_foreign_results(other_files, layout);
        }
        Ok(set)
    }

    fn add_foreign_results(&mut self, mut other_files: Vec<PathBuf>, layout: &Layout) {
        let mut is_other_bundle = layout.files.iter().any(|(name, &availability)| {
            availability == Availability::Always && !self.directory.join(name).exists()
        });
        for path in &other_files {
            if foreign_results::is_outfeed_file(path) {
                self.files.push(path.clone());
                is_other_bundle = true;
            }
        }
        if is_other_bundle {
            other_files.retain(|path| foreign_results::is_json_tensor_file(path));
            self.foreign_outputs = other_files;
        }
    }

    /// Finds a result for which the run's bundle has no stream.
    pub fn find_foreign_result(&self, layout: &Layout) -> Option<&PathBuf> {
        let mut files = self.files.iter();
        let outfeed = files.find(|path| !layout.files.contains_key(&normalize_file_name(path)));
        outfeed.or(self.foreign_outputs.first())
    }

    /// Finds a file that the run does not compute for the checkpoint of `iteration`.
    pub fn find_uncomputed_file(&self, layout: &Layout, iteration: u64) -> Option<&PathBuf> {
        let mut files = self.files.iter();
        files.find(|path| match layout.files.get(&normalize_file_name(path)) {
            Some(Availability::Never) => true,
            Some(Availability::FirstIteration) => iteration > 0,
            Some(Availability::Always) | None => false,
        })
    }

    /// Iteration 0 has two valid locations: the output directory itself, and `0/`. Returns the one
    /// that this set is not in.
    pub fn get_alternate_iteration(&self) -> Option<u64> {
        match self.iteration {
            Some(_) => None,
            None => Some(0),
        }
    }

    /// Removes the files, and a numbered directory that holds nothing else.
    pub fn remove_files(&self, output_directory: &Path) -> Result<()> {
        let directory = &self.directory;
        if self.iteration.is_some()
            && fs::read_dir(directory).with_path(directory)?.count() == self.files.len()
        {
            // One rename removes the whole set, so that a kill cannot leave a part of it.
            let staged = output::create_staging_directory(output_directory)?;
            return fs::rename(directory, staged.path().join("removed")).with_path(directory);
        }
        for path in &self.files {
            fs::remove_file(path).with_path(path)?;
        }
        Ok(())
    }
}
