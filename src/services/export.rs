//! Writes tensors in another format, optionally converted to fit a bundle's streams.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::name_pattern::{self, NamePattern};
use super::supply;
use crate::base::error::{Error, ErrorKind, Result, ensure, rejected};
use crate::base::text::{self, quote};
use crate::bundle::Bundle;
use crate::bundle::names::strip_output_suffix;
use crate::formats::output::OverwritePolicy;
use crate::formats::{FormatDefinition, NamedTensor, Object, export};
use crate::tensor::Dtype;

/// Replaces the start of the names that begin with `old_prefix`.
#[derive(Clone)]
pub struct PrefixRename {
    pub old_prefix: String,
    pub new_prefix: String,
}

pub struct ExportOptions {
    /// Its extension selects the format.
    pub output_path: PathBuf,
    pub tensor_pattern: Option<NamePattern>,
    /// The bundle whose streams determine the roles and dtypes.
    pub target_path: Option<PathBuf>,
    /// Selects one of the target bundle's executables.
    pub target_executable: Option<String>,
    /// The first that matches a name applies.
    pub renames: Vec<PrefixRename>,
    pub transpose_patterns: Vec<NamePattern>,
    pub dtype: Option<Dtype>,
    pub allows_rounding: bool,
    pub force: bool,
}

pub struct ExportReport {
    pub tensor_names: Vec<String>,
    pub notes: Vec<String>,
}

/// Writes one tensor unchanged. The extension of `path` selects the format.
pub fn export_tensor(
    tensor: NamedTensor,
    path: &Path,
    overwrite_policy: &OverwritePolicy,
) -> Result<ExportReport> {
    write_objects(vec![Object::Tensor(tensor)], path, overwrite_policy)
}

/// Writes `objects` unchanged. The extension of `path` selects the format.
pub fn write_objects(
    objects: Vec<Object>,
    path: &Path,
    overwrite_policy: &OverwritePolicy,
) -> Result<ExportReport> {
    let mut tensor_names = Vec::new();
    for object in &objects {
        if let Object::Tensor(tensor) = object {
            tensor_names.push(tensor.name.clone());
        }
    }
    let notes = export::export_objects(objects, path, overwrite_policy)?;
    Ok(ExportReport {
        tensor_names,
        notes,
    })
}

/// Selects, converts and writes the tensors of `source`.
pub fn export_tensors(source: &Bundle, options: &ExportOptions) -> Result<ExportReport> {
    let format = export::select_output_format(&options.output_path)?;
    let target = options.open_target()?;
    let input_paths = source
        .iter_opened_paths()
        .chain(target.iter().flat_map(Bundle::iter_opened_paths));
    let overwrite_policy = OverwritePolicy::new(options.force, input_paths);
    require_readable_selection(source, options)?;

    let is_single_container = matches!(&source.files.raw[..], [file] if !file.is_non_container());
    if is_single_container && format.is_sdk_readable && options.is_plain_copy() {
        let objects = source.iter_objects().map(|(object, _)| object).collect();
        return write_objects(objects, &options.output_path, &overwrite_policy);
    }

    let renamer = Renamer::new(&options.renames, target.as_ref());
    let mut tensors = select_tensors(source, options, format)?;
    for tensor in &mut tensors {
        transform_tensor(tensor, options, &renamer)?;
    }
    let mut notes = Vec::new();
    if let Some(target) = &target {
        validate_target(source, target, options, &renamer)?;
        let fitted = supply::fit_tensors(target, &tensors, options.allows_rounding)?;
        tensors = fitted.tensors;
        if !fitted.unused_names.is_empty() {
            notes.push(format!(
                "no stream takes {}, which the file leaves out",
                text::join_abbreviated(fitted.unused_names, 5)
            ));
        }
    }

    let objects = tensors.into_iter().map(Object::Tensor).collect();
    let mut report = write_objects(objects, &options.output_path, &overwrite_policy)
        .map_err(|error| add_rounding_hint(error, options))?;
    notes.append(&mut report.notes);
    Ok(ExportReport { notes, ..report })
}

impl ExportOptions {
    fn open_target(&self) -> Result<Option<Bundle>> {
        let Some(path) = &self.target_path else {
            return Ok(None);
        };
        let executable = self.target_executable.as_deref();
        Bundle::open(std::slice::from_ref(path), executable).map(Some)
    }

    fn is_selected(&self, name: &str) -> bool {
        name_pattern::is_selected(self.tensor_pattern.as_ref(), name)
    }

    fn converts_dtypes(&self) -> bool {
        self.target_path.is_some() || self.dtype.is_some()
    }

    pub fn is_plain_copy(&self) -> bool {
        self.tensor_pattern.is_none()
            && !self.converts_dtypes()
            && self.renames.is_empty()
            && self.transpose_patterns.is_empty()
    }
}

/// Applies prefix renames, except to the names that already match a stream of the target.
struct Renamer<'a> {
    renames: &'a [PrefixRename],
    stream_names: HashSet<&'a str>,
}

impl<'a> Renamer<'a> {
    fn new(renames: &'a [PrefixRename], target: Option<&'a Bundle>) -> Self {
        let streams = target.into_iter().flat_map(|target| &target.streams);
        Self {
            renames,
            stream_names: streams.map(|stream| stream.name.as_str()).collect(),
        }
    }

    fn find_new_name(&self, name: &str) -> Option<String> {
        if self.stream_names.contains(strip_output_suffix(name)) {
            return None;
        }
        for rename in self.renames {
            if let Some(suffix) = name.strip_prefix(&rename.old_prefix) {
                return Some(format!("{}{suffix}", rename.new_prefix));
            }
        }
        None
    }
}

fn require_readable_selection(source: &Bundle, options: &ExportOptions) -> Result<()> {
    let pattern_source = options.tensor_pattern.as_ref().map(NamePattern::source);
    source
        .require_complete(|name| options.is_selected(name), pattern_source)
        .map_err(|error| {
            rejected!("{error}. Nothing was written; --tensor selects tensors that can be read")
        })
}

fn select_tensors(
    source: &Bundle,
    options: &ExportOptions,
    format: FormatDefinition,
) -> Result<Vec<NamedTensor>> {
    let pattern = options.tensor_pattern.as_ref();
    let mut tensors = Vec::new();
    for entry_id in source.list_current_entries() {
        let tensor = &source.entries[entry_id].data;
        if options.is_selected(&tensor.name) {
            tensors.push(tensor.clone());
        }
    }
    if tensors.is_empty() {
        return Err(name_pattern::create_no_match_error(pattern));
    }
    // A .npy file stores one tensor, so an exact name takes precedence over other matches.
    if format.is_single_tensor
        && let Some(pattern) = pattern
        && let Some(exact_match) = tensors
            .iter()
            .find(|tensor| tensor.name == pattern.source())
    {
        return Ok(vec![exact_match.clone()]);
    }
    Ok(tensors)
}

fn transform_tensor(
    data: &mut NamedTensor,
    options: &ExportOptions,
    renamer: &Renamer,
) -> Result<()> {
    let mut patterns = options.transpose_patterns.iter();
    let is_transposed = patterns.any(|pattern| pattern.is_match(&data.name));
    let changes_values = is_transposed || options.dtype.is_some();
    ensure!(
        data.encrypted.is_none() || !changes_values,
        "{} is encrypted, and cannot be changed",
        quote(&data.name)
    );
    if is_transposed {
        data.tensor = data.tensor.reverse_axes();
    }
    let dtype = options.dtype.unwrap_or(data.tensor.dtype);
    data.tensor = data.tensor.convert_to(dtype, !options.allows_rounding);
    if let Some(new_name) = renamer.find_new_name(&data.name) {
        data.name = new_name;
        data.header_name = None;
    }
    Ok(())
}

/// Fails if `target` has no streams, or if a path of `source` supplies none of them.
fn validate_target(
    source: &Bundle,
    target: &Bundle,
    options: &ExportOptions,
    renamer: &Renamer,
) -> Result<()> {
    ensure!(
        target.has_metadata(),
        "--for takes a bundle with an executable's metadata, and {} has none. \
         For a model, name the bundle that `compile` writes",
        text::join(options.target_path.as_deref().map(text::format_path), "")
    );
    let stream_names: HashSet<&str> = target
        .streams
        .iter()
        .map(|stream| strip_output_suffix(&stream.name))
        .collect();
    let unmatched_paths = source.find_unmatched_paths(|entry_id| {
        let name = &source.entries[entry_id].data.name;
        let new_name = renamer.find_new_name(name);
        let output_name = new_name.as_ref().unwrap_or(name);
        !options.is_selected(name) || stream_names.contains(strip_output_suffix(output_name))
    });
    source.reject_unmatched(&unmatched_paths)
}

fn add_rounding_hint(error: Error, options: &ExportOptions) -> Error {
    if error.kind() == ErrorKind::LossyConversion && options.converts_dtypes() {
        Error::new(error.kind(), format!("{error}. --round allows rounding"))
    } else {
        error
    }
}
