//! `ls`: lists the objects in the files.

use serde::Serialize;

use super::args::PathArgs;
use super::output::Output;
use crate::base::error::Result;
use crate::base::text;
use crate::bundle::File;
use crate::formats::{NamedTensor, Object, Role};
use crate::tensor::{Dtype, Shape};

/// List the tensors, feeds and executables in the files
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ipuscope ls bundle/ extra.npz")]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Document {
    objects: Vec<ObjectRow>,
    problems: Vec<String>,
}

#[derive(Default, Serialize)]
struct ObjectRow {
    kind: &'static str,
    name: String,
    handle: Option<String>,
    dtype: Option<Dtype>,
    #[serde(skip_serializing_if = "Option::is_none")]
    scale: Option<i8>,
    /// Poplar's byte for an FP8 format and scale.
    #[serde(skip_serializing_if = "Option::is_none")]
    quarter_metadata: Option<u8>,
    shape: Option<Shape>,
    role: Option<Role>,
    #[serde(rename = "count")]
    element_count: Option<usize>,
    bytes: u64,
    file: String,
    path: String,
    encrypted: bool,
    recovered: bool,
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    let bundle = args.paths.open_bundle()?;
    let rows = bundle
        .iter_objects()
        .map(|(object, file_id)| create_row(object, &bundle.files[file_id]));
    if args.json {
        return output.print_json(&Document {
            objects: rows.collect(),
            problems: bundle.describe_read_failures(),
        });
    }
    let titles = ["kind", "name", "type", "role", ">bytes", "file", ""];
    output.print_table(titles, rows.map(|row| format_cells(&row)))
}

fn create_row(object: Object, file: &File) -> ObjectRow {
    let row = match object {
        Object::Executable { name, program, .. } => ObjectRow {
            kind: "executable",
            name,
            bytes: program.len,
            ..ObjectRow::default()
        },
        Object::Metadata { name, json } => ObjectRow {
            kind: "metadata",
            name,
            bytes: json.len,
            ..ObjectRow::default()
        },
        Object::Tensor(data) => create_tensor_row(data),
    };
    ObjectRow {
        file: file.format_name(),
        path: text::decode_name(file.path.as_os_str().as_encoded_bytes()),
        ..row
    }
}

fn create_tensor_row(data: NamedTensor) -> ObjectRow {
    let ipu_fp8 = match data.tensor.dtype {
        Dtype::Fp8(fp8) if fp8.format.is_ipu() => Some(fp8),
        _ => None,
    };
    ObjectRow {
        kind: if data.is_feed { "feed" } else { "tensor" },
        dtype: Some(data.tensor.dtype),
        scale: ipu_fp8.map(|fp8| fp8.scale),
        quarter_metadata: ipu_fp8.map(|fp8| fp8.to_metadata_byte()),
        shape: Some(data.get_element_type().shape),
        role: Some(data.role),
        element_count: data.count_feed_elements(),
        bytes: data.count_stored_bytes(),
        encrypted: data.encrypted.is_some(),
        recovered: data.is_recovered,
        name: data.name,
        handle: Some(data.handle),
        ..ObjectRow::default()
    }
}

fn format_cells(row: &ObjectRow) -> [String; 7] {
    let role = match row.role {
        None | Some(Role::NotSet) => "",
        Some(role) => role.name(),
    };
    let status = if row.encrypted {
        "encrypted"
    } else if row.recovered {
        "recovered"
    } else {
        ""
    };
    [
        row.kind.into(),
        text::escape(&row.name).into_owned(),
        format_type(row),
        role.into(),
        text::format_bytes(row.bytes),
        text::escape(&row.file).into_owned(),
        status.into(),
    ]
}

fn format_type(row: &ObjectRow) -> String {
    let (Some(dtype), Some(shape)) = (row.dtype, &row.shape) else {
        return String::new();
    };
    match row.element_count {
        Some(element_count) => format!("{element_count} × {dtype} {shape}"),
        None => format!("{dtype} {shape}"),
    }
}
