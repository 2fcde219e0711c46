//! `show`: prints a tensor's values.

use super::args::PathArgs;
use super::output::{self, Output};
use super::values::{self, Abbreviation, TensorDocument};
use crate::base::error::{Context, Result, rejected};
use crate::base::text;
use crate::tensor::Selection;

/// Print a tensor's values
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ipuscope show bundle/ --tensor dense/kernel --slice '0,2:8'")]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// The tensor's name; not needed if there is only one
    #[arg(long, value_name = "NAME")]
    tensor: Option<String>,
    /// A slice as in NumPy. A feed's first axis is its elements
    #[arg(long, allow_hyphen_values = true)]
    slice: Option<String>,
    /// Print every value, even of a large tensor
    #[arg(long)]
    all: bool,
    /// Print one JSON document, with every value
    #[arg(long)]
    json: bool,
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    let bundle = args.paths.open_bundle()?;
    let data = &bundle.find_current_entry(args.tensor.as_deref())?.data;
    let quoted_name = text::quote(&data.name);
    if data.encrypted.is_some() {
        return Err(rejected!(
            "{quoted_name} ({}) is encrypted, and only the device can read its values",
            data.format_type()
        ));
    }
    let slice = args.slice.as_deref().unwrap_or_default();
    let selection = Selection::parse(slice, &data.tensor.shape).with_context(|| &quoted_name)?;
    let tensor = data.tensor.slice(&selection);
    if data.is_recovered {
        output::print_note(format_args!(
            "{quoted_name} was recovered from a run that was killed"
        ));
    }
    if args.json {
        let document = TensorDocument {
            name: &data.name,
            ty: Some(&tensor.get_type()),
            extra_fields: &[],
            values: Some(&tensor),
        };
        return values::print_tensor_json(&document, output).with_context(|| &quoted_name);
    }

    let description = if slice.is_empty() {
        data.format_type()
    } else {
        format!(
            "[{}]  {}",
            text::escape(slice.trim_matches(['[', ']'])),
            tensor.get_type()
        )
    };
    output.print_heading(format_args!("{}  {description}", text::escape(&data.name)))?;
    let abbreviation = if args.all {
        Abbreviation::Never
    } else {
        Abbreviation::IfLarge
    };
    if abbreviation.applies_to(&tensor) {
        output::print_note(
            "only the ends of each axis are shown. --slice selects values, \
             and --all prints every one",
        );
    }
    values::print_values(&tensor, abbreviation, output).with_context(|| &quoted_name)
}
