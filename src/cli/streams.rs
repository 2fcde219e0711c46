//! `streams`: prints the streams by prefix, one by one, or in the SDK's own text.

use serde::Serialize;

use super::args::PathArgs;
use super::output::{self, Output};
use super::stream_tree;
use crate::base::error::{Result, ensure};
use crate::base::ids::StreamId;
use crate::base::text;
use crate::bundle::prefix_tree::PrefixTree;
use crate::bundle::ranges::{self, StreamRange};
use crate::bundle::{Bundle, Direction, Handle, Program};
use crate::formats::metadata::VerificationKey;
use crate::tensor::{Dtype, Shape};

/// Summarise the streams as a tree of prefixes, with numbered handles merged into ranges
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ipuscope streams bundle/ --depth 2")]
pub struct Args {
    #[command(flatten)]
    paths: PathArgs,
    /// Print the groups down to this depth, from 0 [default: the deepest that fits 24 lines]
    #[arg(long, value_name = "N", conflicts_with_all = ["all", "sdk"])]
    depth: Option<usize>,
    /// List every stream, with the data that it is wired to
    #[arg(long)]
    all: bool,
    /// Print the SDK's exact text
    #[arg(long, conflicts_with = "json")]
    sdk: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Document<'a> {
    streams: Vec<StreamRow<'a>>,
    ranges: Vec<RangeRow<'a>>,
    groups: Vec<GroupRow>,
}

#[derive(Serialize)]
struct StreamRow<'a> {
    handle: &'a Handle,
    direction: Direction,
    name: &'a str,
    role: &'a str,
    program: Program,
    dtype: Dtype,
    shape: &'a Shape,
    bytes: u64,
    source: Option<String>,
    feed: Option<&'a str>,
    fault: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<VerificationKey>,
}

#[derive(Serialize)]
struct RangeRow<'a> {
    first: &'a Handle,
    last: &'a Handle,
    direction: Direction,
    #[serde(rename = "count")]
    stream_count: usize,
    bytes: u64,
}

#[derive(Serialize)]
struct GroupRow {
    prefix: String,
    direction: Direction,
    depth: usize,
    #[serde(rename = "count")]
    stream_count: usize,
    bytes: u64,
}

pub fn run_command(args: Args, output: &mut Output) -> Result<()> {
    let bundle = args.paths.open_bundle()?;
    ensure!(
        bundle.has_metadata(),
        "streams are listed in an executable's metadata, and these files have none. \
         Name the .ipu_bin or .bin file that holds it, or its .json sidecar"
    );
    if !bundle.is_selection_unambiguous
        && let Some(executable) = bundle.executable()
    {
        output::print_note(format_args!(
            "there are several executables, and this is {}. --executable selects another",
            text::quote(&executable.name)
        ));
    }
    output::print_notes(bundle.describe_overrides());
    if args.json {
        output.print_json(&create_document(&bundle, args.depth))
    } else if args.sdk && args.all {
        output.print_text(&ranges::format_sdk_listing(&bundle.streams))
    } else if args.sdk {
        output.print_text(&ranges::format_sdk_summary(&bundle.streams))
    } else if args.all {
        print_streams(&bundle, output)
    } else {
        stream_tree::print_tree(&bundle, args.depth, output)
    }
}

fn create_document(bundle: &Bundle, max_depth: Option<usize>) -> Document<'_> {
    let stream_ids = bundle.streams.keys();
    let ranges = ranges::fold_streams(&bundle.streams);
    Document {
        streams: stream_ids
            .map(|stream_id| create_stream_row(bundle, stream_id))
            .collect(),
        ranges: ranges
            .iter()
            .map(|range| create_range_row(bundle, range))
            .collect(),
        groups: create_group_rows(bundle, max_depth.unwrap_or(usize::MAX)),
    }
}

fn create_group_rows(bundle: &Bundle, max_depth: usize) -> Vec<GroupRow> {
    let groups = PrefixTree::new(&bundle.streams).groups.into_iter();
    groups
        .filter(|group| group.depth <= max_depth)
        .map(|group| GroupRow {
            stream_count: group.count_streams(),
            prefix: group.prefix,
            direction: group.direction,
            depth: group.depth,
            bytes: group.bytes,
        })
        .collect()
}

fn create_stream_row(bundle: &Bundle, stream_id: StreamId) -> StreamRow<'_> {
    let stream = &bundle.streams[stream_id];
    let source_entry = bundle.stream_sources.sources[stream_id].entry();
    StreamRow {
        handle: &stream.handle,
        direction: stream.direction,
        name: &stream.name,
        role: stream.get_role_name(),
        program: stream.program,
        dtype: stream.ty.dtype,
        shape: &stream.ty.shape,
        bytes: stream.count_transfer_bytes(),
        source: source_entry.map(|entry_id| bundle.get_entry_file(entry_id).format_name()),
        feed: stream
            .feed_index
            .map(|feed_index| bundle.feeds[feed_index].name.as_str()),
        fault: bundle.describe_source(stream_id).err(),
        key: stream.key,
    }
}

fn create_range_row<'a>(bundle: &'a Bundle, range: &StreamRange) -> RangeRow<'a> {
    let (first, last) = range.get_endpoints(&bundle.streams);
    RangeRow {
        first: &first.handle,
        last: &last.handle,
        direction: first.direction,
        stream_count: range.members.len(),
        bytes: range.bytes,
    }
}

fn print_streams(bundle: &Bundle, output: &mut Output) -> Result<()> {
    let mut rows = Vec::new();
    for (stream_id, stream) in bundle.streams.iter_enumerated() {
        let source = match bundle.describe_source(stream_id) {
            Ok(source) => source,
            Err(fault) => format!("✗ {fault}"),
        };
        rows.push([
            stream.format_label(),
            text::escape(&stream.name).into_owned(),
            stream.get_role_name().into(),
            stream.program.name().into(),
            stream.ty.to_string(),
            text::format_bytes(stream.count_transfer_bytes()),
            source,
        ]);
    }
    let titles = [
        "stream", "name", "role", "program", "type", ">bytes", "source",
    ];
    output.print_table(titles, rows)
}
