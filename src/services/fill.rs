//! Generates seeded random data, for a given shape or for the streams that have none.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use super::export::{self, ExportReport};
use super::supply::create_stream_tensor;
use crate::base::error::{Context, Result, ensure};
use crate::base::text::{self, quote};
use crate::bundle::{Bundle, StreamSource};
use crate::formats::output::OverwritePolicy;
use crate::formats::{self, NamedTensor, Object};
use crate::tensor::fill::{FillPattern, RandomSource};
use crate::tensor::{Dtype, Shape, Tensor, TensorType};

const DEFAULT_ELEMENT_COUNT: usize = 8;

pub struct FillOptions {
    /// Its extension selects the format.
    pub output_path: PathBuf,
    pub seed: u32,
    pub pattern: FillPattern,
    /// By default, floats lie in [-1, 1). Integers are 0 or 1, which are valid as any index or
    /// label.
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// The length of a feed, unless its other streams determine it.
    pub element_count: Option<usize>,
    pub force: bool,
}

/// Writes one tensor, which is a feed if `options` has an element count. `name` defaults to the
/// stem of the output file's name.
pub fn fill_tensor(
    name: Option<String>,
    dtype: Dtype,
    element_shape: Shape,
    options: &FillOptions,
) -> Result<ExportReport> {
    let overwrite_policy = OverwritePolicy::new(options.force, []);
    options.validate_output(&overwrite_policy)?;
    let name =
        name.unwrap_or_else(|| text::format_file_name(&options.output_path.with_extension("")));
    let shape = match options.element_count {
        Some(element_count) => element_shape.prepend_axis(element_count)?,
        None => element_shape,
    };
    let mut random_source = RandomSource::new(options.seed);
    let values = options.generate_tensor(&TensorType::new(dtype, shape), &mut random_source)?;
    let tensor = NamedTensor {
        is_feed: options.element_count.is_some(),
        ..NamedTensor::new(&name, values)
    };
    write_tensors(vec![tensor], options, &overwrite_policy)
}

/// Writes a tensor for each stream of `bundle` that has no data. If there is no such stream,
/// writes no file and returns `None`.
pub fn fill_bundle(bundle: &Bundle, options: &FillOptions) -> Result<Option<ExportReport>> {
    let overwrite_policy = OverwritePolicy::new(options.force, bundle.iter_opened_paths());
    options.validate_output(&overwrite_policy)?;
    ensure!(
        bundle.has_metadata(),
        "these files have no executable's metadata, so what they lack is unknown. \
         Name the bundle, or give --shape"
    );
    bundle.require_single_executable()?;
    bundle.require_complete(|_| true, None)?;
    bundle.reject_unmatched(&bundle.find_unused_paths())?;
    let tensors = generate_missing_tensors(bundle, options)?;
    if tensors.is_empty() {
        return Ok(None);
    }
    write_tensors(tensors, options, &overwrite_policy).map(Some)
}

impl FillOptions {
    /// Fails before any data is generated.
    fn validate_output(&self, overwrite_policy: &OverwritePolicy) -> Result<()> {
        formats::export::select_output_format(&self.output_path)?;
        overwrite_policy.check_file(&self.output_path)
    }

    fn generate_tensor(&self, ty: &TensorType, random_source: &mut RandomSource) -> Result<Tensor> {
        let is_signed_integer = ty
            .dtype
            .get_integer_bounds()
            .is_some_and(|(min, _)| min < 0);
        let has_negative_values =
            ty.dtype.is_float() || (self.pattern == FillPattern::Binary && is_signed_integer);
        let default_min = if has_negative_values { -1.0 } else { 0.0 };
        let bounds = (self.min.unwrap_or(default_min), self.max.unwrap_or(1.0));
        random_source.generate_tensor(ty, self.pattern, bounds)
    }

    /// Returns whether the pattern is binary, with no explicit bound other than 1 or -1.
    fn generates_unit_values(&self) -> bool {
        let mut bounds = self.min.iter().chain(&self.max);
        self.pattern == FillPattern::Binary && bounds.all(|bound| bound.abs() == 1.0)
    }
}

fn generate_missing_tensors(bundle: &Bundle, options: &FillOptions) -> Result<Vec<NamedTensor>> {
    let default_length = options.element_count.unwrap_or(DEFAULT_ELEMENT_COUNT);
    let mut feed_lengths = Vec::new();
    for feed in &bundle.feeds {
        let mut stream_ids = feed.streams.clone();
        let known_length = stream_ids.find_map(|stream_id| bundle.get_feed_length(stream_id));
        feed_lengths.push(known_length.unwrap_or(default_length));
    }

    let mut random_source = RandomSource::new(options.seed);
    let mut filled_streams = HashSet::new();
    let mut tensors = Vec::new();
    for (stream, source) in bundle.streams.iter().zip(&bundle.stream_sources.sources) {
        if !matches!(source, StreamSource::Missing) {
            continue;
        }
        // Streams with the same name and role read the same tensor.
        let is_first = filled_streams.insert((&stream.name, stream.role));
        if !is_first {
            continue;
        }
        let shape = match stream.feed_index {
            Some(feed_index) => stream.ty.shape.prepend_axis(feed_lengths[feed_index])?,
            None => stream.ty.shape.clone(),
        };
        let values = options
            .generate_tensor(&TensorType::new(stream.ty.dtype, shape), &mut random_source)
            .with_context(|| quote(&stream.name))?;
        tensors.push(create_stream_tensor(stream, values));
    }
    Ok(tensors)
}

fn write_tensors(
    tensors: Vec<NamedTensor>,
    options: &FillOptions,
    overwrite_policy: &OverwritePolicy,
) -> Result<ExportReport> {
    let mut notes = Vec::new();
    if let Some(note) = describe_length_override(&tensors, options) {
        notes.push(note);
    }
    if options.generates_unit_values() {
        notes.extend(describe_exact_dot_products(&tensors));
    }
    let objects = tensors.into_iter().map(Object::Tensor).collect();
    let mut report = export::write_objects(objects, &options.output_path, overwrite_policy)?;
    notes.append(&mut report.notes);
    Ok(ExportReport { notes, ..report })
}

/// Describes the first feed whose length differs from the requested element count.
fn describe_length_override(tensors: &[NamedTensor], options: &FillOptions) -> Option<String> {
    let requested_count = options.element_count?;
    for tensor in tensors {
        if let Some(element_count) = tensor.count_feed_elements()
            && element_count != requested_count
        {
            return Some(format!(
                "{} has {element_count} elements, to match the other streams of its feed",
                quote(&tensor.name)
            ));
        }
    }
    None
}

/// Returns a note per dtype, on the longest dot product of unit values that is exact.
fn describe_exact_dot_products(tensors: &[NamedTensor]) -> Vec<String> {
    let mut max_lengths = BTreeMap::new();
    for data in tensors {
        let dtype = data.tensor.dtype;
        max_lengths.insert(dtype.to_string(), dtype.get_max_contiguous_integer());
    }
    let mut notes = Vec::new();
    for (dtype, max_length) in max_lengths {
        notes.push(format!(
            "dot products of these values are exact in {dtype} up to a length of {max_length}"
        ));
    }
    notes
}
