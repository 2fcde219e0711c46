//! Builds the flow of an executable's streams, of a model, or of plain data files.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::flow::{Device, Endpoint, FindingCounts, Flow, IpuLoad, Lane};
use crate::base::ids::{FileId, IdVec, StreamId};
use crate::base::text;
use crate::bundle::checkpoint::{COUNTS_FILE, WEIGHTS_FILE};
use crate::bundle::{Bundle, Direction, StreamKind, StreamSource};
use crate::compiler::plan::Plan;
use crate::ir::tensor_def::TensorDef;
use crate::tensor::TensorType;
use crate::workspace::Workspace;
use crate::workspace::check::Finding;

/// Each finding is counted once: at its stream, or else at its file, or else at the device.
struct FindingLocations {
    by_stream: HashMap<StreamId, FindingCounts>,
    by_file: HashMap<FileId, FindingCounts>,
    at_device: FindingCounts,
}

impl FindingLocations {
    fn new(bundle: &Bundle, findings: &[Finding]) -> Self {
        let mut files_by_subject = HashMap::new();
        for (file_id, file) in bundle.files.iter_enumerated() {
            files_by_subject.insert(file.format_name(), file_id);
        }
        for executable in &bundle.executables {
            files_by_subject.insert(executable.name.clone(), executable.file);
        }
        let mut locations = Self {
            by_stream: HashMap::new(),
            by_file: HashMap::new(),
            at_device: FindingCounts::default(),
        };
        for finding in findings {
            let file_id = (finding.file)
                .or(finding.entry.map(|entry_id| bundle.entries[entry_id].file))
                .or_else(|| files_by_subject.get(&finding.subject).copied());
            let counts = match (finding.stream, file_id) {
                (Some(stream_id), _) => locations.by_stream.entry(stream_id).or_default(),
                (None, Some(file_id)) => locations.by_file.entry(file_id).or_default(),
                (None, None) => &mut locations.at_device,
            };
            counts.record(finding.severity);
        }
        locations
    }

    /// Returns the findings of a file only the first time, since it may feed several programs.
    fn take_file_findings(&mut self, file_id: FileId) -> FindingCounts {
        self.by_file.remove(&file_id).unwrap_or_default()
    }
}

/// The endpoint at which a stream starts or ends on the host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum EndpointKey<'a> {
    File(FileId),
    Source(&'a str),
    Result(&'a str),
}

fn get_endpoint_key(bundle: &Bundle, stream_id: StreamId) -> EndpointKey<'_> {
    let stream = &bundle.streams[stream_id];
    if stream.direction == Direction::Out {
        return EndpointKey::Result(match (stream.kind, stream.feed_index) {
            (_, Some(feed_index)) => &bundle.feeds[feed_index].name,
            (StreamKind::ParameterOut, _) => WEIGHTS_FILE,
            (StreamKind::CheckpointOut | StreamKind::CheckpointClear, _) => COUNTS_FILE,
            _ => &stream.name,
        });
    }
    let source = &bundle.stream_sources.sources[stream_id];
    match (source.entry(), source) {
        (Some(entry_id), _) => EndpointKey::File(bundle.entries[entry_id].file),
        (None, StreamSource::Missing) => EndpointKey::Source("(no data)"),
        (None, _) if stream.kind == StreamKind::Seed => EndpointKey::Source("(seed)"),
        (None, _) => EndpointKey::Source("(the runner)"),
    }
}

fn build_program_lanes(bundle: &Bundle, locations: &mut FindingLocations) -> Vec<Lane> {
    let mut endpoints_by_program = BTreeMap::<_, BTreeMap<EndpointKey, Endpoint>>::new();
    for (stream_id, stream) in bundle.streams.iter_enumerated() {
        let key = get_endpoint_key(bundle, stream_id);
        let endpoints = endpoints_by_program.entry(stream.program).or_default();
        let endpoint = endpoints.entry(key).or_insert_with(|| match key {
            EndpointKey::File(file_id) => Endpoint {
                findings: locations.take_file_findings(file_id),
                ..Endpoint::new(bundle.files[file_id].format_label(), "stream")
            },
            EndpointKey::Source(name) | EndpointKey::Result(name) => {
                Endpoint::new(text::escape(name).into_owned(), "stream")
            }
        });
        endpoint.add_items(1, Some(stream.count_transfer_bytes()));
        if let Some(&counts) = locations.by_stream.get(&stream_id) {
            endpoint.findings.add(counts);
        }
    }
    let mut lanes = Vec::new();
    for (program, endpoints) in endpoints_by_program {
        let mut lane = Lane::new(program.name(), program.short_name());
        for (key, endpoint) in endpoints {
            match key {
                EndpointKey::Result(_) => lane.results.push(endpoint),
                EndpointKey::File(_) | EndpointKey::Source(_) => lane.sources.push(endpoint),
            }
        }
        lanes.push(lane);
    }
    lanes
}

/// Puts the lane of the executable's files before `lanes`, and that of unread files after them.
fn add_file_lanes(bundle: &Bundle, locations: &mut FindingLocations, lanes: &mut Vec<Lane>) {
    let source_entries = bundle.stream_sources.sources.iter();
    let data_files: HashSet<FileId> = source_entries
        .filter_map(|source| Some(bundle.entries[source.entry()?].file))
        .collect();
    let mut program_files = Vec::new();
    if let Some(executable) = bundle.executable() {
        program_files.push(executable.file);
        program_files.extend(executable.get_metadata_text().map(|(file_id, _)| *file_id));
    }
    let mut program_lane = Lane::new("executable", "code");
    let mut unread_lane = Lane::new("not read", "unread");
    unread_lane.is_disconnected = true;
    for (file_id, file) in bundle.files.iter_enumerated() {
        if data_files.contains(&file_id) || !file.shards.is_empty() && file.read_failure.is_none() {
            continue;
        }
        let mut endpoint = Endpoint::new(file.format_label(), "file");
        endpoint.add_items(1, Some(file.size));
        endpoint.findings = locations.take_file_findings(file_id);
        if program_files.contains(&file_id) || file.has_model {
            program_lane.sources.push(endpoint);
        } else {
            unread_lane.sources.push(endpoint);
        }
    }
    lanes.insert(0, program_lane);
    lanes.push(unread_lane);
}

fn list_file_endpoints(bundle: &Bundle, locations: &mut FindingLocations) -> Vec<Endpoint> {
    let mut endpoints = IdVec::<FileId, Endpoint>::new();
    for (file_id, file) in bundle.files.iter_enumerated() {
        endpoints.push(Endpoint {
            findings: locations.take_file_findings(file_id),
            ..Endpoint::new(file.format_label(), "tensor")
        });
    }
    for entry in &bundle.entries {
        endpoints[entry.file].add_items(1, Some(entry.data.count_stored_bytes()));
    }
    endpoints.raw
}

fn create_tensor_endpoint(tensor: &TensorDef) -> Endpoint {
    let mut endpoint = Endpoint::new(text::escape(&tensor.name).into_owned(), "tensor");
    endpoint.add_items(1, tensor.ty.as_ref().map(TensorType::count_bytes));
    endpoint
}

fn build_model_lanes(bundle: &Bundle, plan: &Plan, locations: &mut FindingLocations) -> Vec<Lane> {
    let graph = &plan.graph;
    let mut weight_lane = Lane::new("weights", "weights");
    weight_lane.sources = list_file_endpoints(bundle, locations);
    let mut batch_lane = Lane::new("each batch", "batch");
    for &tensor_id in &graph.inputs {
        batch_lane
            .sources
            .push(create_tensor_endpoint(&graph[tensor_id]));
    }
    for &tensor_id in &graph.outputs {
        batch_lane
            .results
            .push(create_tensor_endpoint(&graph[tensor_id]));
    }
    vec![weight_lane, batch_lane]
}

fn compute_ipu_loads(plan: &Plan) -> Vec<IpuLoad> {
    let mut loads = vec![IpuLoad::default(); plan.ipu_count];
    for op in &plan.graph.ops {
        loads[op.ipu.0].op_count += 1;
    }
    for (tensor, owner) in plan.graph.tensors.iter().zip(&plan.owner_ipus) {
        if tensor.is_persistent()
            && let Some(ty) = &tensor.ty
            && let Some(load) = owner.and_then(|ipu| loads.get_mut(ipu.0))
        {
            load.weight_byte_count = load.weight_byte_count.saturating_add(ty.count_bytes());
        }
    }
    loads
}

impl Flow {
    /// The flow from the files of `bundle` to the dtypes of their tensors.
    pub fn from_data_files(
        bundle: &Bundle,
        findings: &[Finding],
        max_endpoint_count: usize,
    ) -> Self {
        let mut locations = FindingLocations::new(bundle, findings);
        let name = text::format_count(bundle.entries.len(), "tensor");
        let mut lane = Lane::new(&name, &name);
        lane.sources = list_file_endpoints(bundle, &mut locations);
        let mut endpoints_by_dtype = BTreeMap::new();
        for entry in &bundle.entries {
            let dtype = entry.data.tensor.dtype.name();
            endpoints_by_dtype
                .entry(dtype)
                .or_insert_with(|| Endpoint::new(dtype.into(), "tensor"))
                .add_items(1, Some(entry.data.count_stored_bytes()));
        }
        lane.results = endpoints_by_dtype.into_values().collect();
        lane.fold_endpoints(max_endpoint_count);
        Self {
            source_heading: "files",
            lane_heading: "contents",
            result_heading: "types",
            lanes: vec![lane],
            device: None,
        }
    }
}

/// `max_endpoint_count` limits each side of each lane, and is at least 2.
pub fn build_flow(workspace: &Workspace, findings: &[Finding], max_endpoint_count: usize) -> Flow {
    let bundle = &workspace.bundle;
    let mut locations = FindingLocations::new(bundle, findings);
    let loads = workspace.plan().map(compute_ipu_loads).unwrap_or_default();
    let (mut lanes, source_heading, lane_heading) = match workspace.plan() {
        _ if !bundle.streams.is_empty() => {
            let mut lanes = build_program_lanes(bundle, &mut locations);
            add_file_lanes(bundle, &mut locations, &mut lanes);
            (lanes, "files", "programs")
        }
        Some(plan) => (
            build_model_lanes(bundle, plan, &mut locations),
            "sources",
            "sent as",
        ),
        None => return Flow::from_data_files(bundle, findings, max_endpoint_count),
    };
    lanes.retain(|lane| !lane.sources.is_empty() || !lane.results.is_empty());
    for lane in &mut lanes {
        lane.fold_endpoints(max_endpoint_count);
    }
    let replica_count = bundle.replica_count().max(1);
    let device = Device {
        ipu_count: bundle
            .ipu_count()
            .max(loads.len().saturating_mul(replica_count)),
        replica_count,
        loads,
        findings: locations.at_device,
    };
    Flow {
        source_heading,
        lane_heading,
        result_heading: "results",
        lanes,
        device: Some(device),
    }
}
