//! The streams that the metadata describes, and the program in which each moves.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;

use serde::Serialize;

use crate::base::ids::IdRange;
use crate::base::ids::{IdVec, StreamId};
use crate::base::memory::reserve_prefaulted;
use crate::base::text;
use crate::formats::Role;
use crate::formats::metadata::{FeedInfo, Metadata, StreamInfo, VerificationKey};
use crate::tensor::{Dtype, Shape, TensorType};

/// A stream's name on the device, without the sign of its direction.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Handle(pub String);

impl Handle {
    pub fn is_popart(&self) -> bool {
        ["h2d_", "anchor_d2h_", "weight_d2h_"]
            .iter()
            .any(|prefix| self.starts_with(prefix))
    }
}

impl Deref for Handle {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// Escaped for a terminal.
impl fmt::Display for Handle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&text::escape(self))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    In,
    Out,
}

impl Direction {
    pub fn name(self) -> &'static str {
        if self == Self::In { "in" } else { "out" }
    }

    pub fn to_sign(self) -> char {
        if self == Self::In { '+' } else { '-' }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Program {
    HostToDevice,
    MainSequence,
    DeviceToHost,
    FusedSequence,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::HostToDevice => "HOST_TO_DEVICE",
            Self::MainSequence => "MAIN_SEQUENCE",
            Self::DeviceToHost => "DEVICE_TO_HOST",
            Self::FusedSequence => "FUSED_SEQUENCE",
        }
    }

    pub fn short_name(self) -> &'static str {
        match self {
            Self::HostToDevice => "H2D",
            Self::MainSequence => "MAIN",
            Self::DeviceToHost => "D2H",
            Self::FusedSequence => "FUSED",
        }
    }

    /// Formats a list such as `H2D, MAIN`.
    pub fn format_set(programs: &BTreeSet<Self>) -> String {
        text::join(programs.iter().map(|program| program.short_name()), ", ")
    }
}

impl Serialize for Program {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// How a stream moves. The order is that of the transfers within one program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamKind {
    CheckpointIndex,
    CheckpointIn,
    Seed,
    Parameter,
    Input,
    Infeed,
    Outfeed,
    Output,
    ParameterOut,
    CheckpointOut,
    CheckpointClear,
}

#[derive(Clone, Debug)]
pub struct Stream {
    pub handle: Handle,
    pub name: String,
    pub role: Role,
    pub kind: StreamKind,
    pub direction: Direction,
    /// The program that would transfer the stream if the three programs were not fused.
    pub phase: Program,
    pub program: Program,
    /// The type of one transfer, to or from one replica.
    pub ty: TensorType,
    /// The bytes per transfer beyond those of `ty`.
    pub extra_byte_count: u64,
    /// The index in `Bundle::feeds`.
    pub feed_index: Option<usize>,
    pub key: Option<VerificationKey>,
}

impl Stream {
    pub fn count_transfer_bytes(&self) -> u64 {
        self.ty.count_bytes() + self.extra_byte_count
    }

    /// The handle with its sign, safe to print.
    pub fn format_label(&self) -> String {
        format!("{}{}", self.handle, self.direction.to_sign())
    }

    pub fn has_handle(&self, text: &str) -> bool {
        *self.handle == *text || text.strip_suffix(self.direction.to_sign()) == Some(&*self.handle)
    }

    pub fn get_role_name(&self) -> &'static str {
        if self.kind == StreamKind::Seed {
            "seed"
        } else {
            self.role.name()
        }
    }

    pub fn needs_data(&self) -> bool {
        self.direction == Direction::In
            && !matches!(self.kind, StreamKind::Seed | StreamKind::CheckpointIndex)
    }

    /// Whether a tensor of the model can be bound to the stream.
    pub fn carries_values(&self) -> bool {
        (StreamKind::Parameter..=StreamKind::ParameterOut).contains(&self.kind)
    }
}

/// Streams that move together, one element per batch and replica.
#[derive(Clone, Debug)]
pub struct Feed {
    pub name: String,
    pub direction: Direction,
    pub streams: IdRange<StreamId>,
}

/// Refines the `section` of the metadata that lists a stream by its handle and role.
fn classify_stream(section: StreamKind, handle: &str, role: Role) -> StreamKind {
    match (section, handle, role) {
        (StreamKind::Input, "checkpointIndex", _) => StreamKind::CheckpointIndex,
        (StreamKind::Input, "checkpointIn", _) => StreamKind::CheckpointIn,
        (StreamKind::Input, _, Role::Parameter) => StreamKind::Parameter,
        (StreamKind::Output, "checkpointOut", _) => StreamKind::CheckpointOut,
        (StreamKind::Output, "checkpointOutClear", _) => StreamKind::CheckpointClear,
        (StreamKind::Output, _, Role::ParameterOut) => StreamKind::ParameterOut,
        _ => section,
    }
}

fn get_phase(kind: StreamKind, handle: &Handle) -> Program {
    match kind {
        StreamKind::CheckpointIndex | StreamKind::CheckpointIn | StreamKind::Parameter => {
            Program::HostToDevice
        }
        StreamKind::Seed | StreamKind::Input if handle.is_popart() => Program::HostToDevice,
        StreamKind::Seed
        | StreamKind::Input
        | StreamKind::Infeed
        | StreamKind::Outfeed
        | StreamKind::Output => Program::MainSequence,
        StreamKind::ParameterOut | StreamKind::CheckpointOut | StreamKind::CheckpointClear => {
            Program::DeviceToHost
        }
    }
}

fn get_direction(kind: StreamKind) -> Direction {
    if kind <= StreamKind::Infeed {
        Direction::In
    } else {
        Direction::Out
    }
}

pub(super) struct StreamTable {
    pub streams: IdVec<StreamId, Stream>,
    pub feeds: Vec<Feed>,
}

impl StreamTable {
    fn add_stream(&mut self, info: StreamInfo, section: StreamKind, feed_index: Option<usize>) {
        let handle = Handle(info.handle);
        let kind = classify_stream(section, &handle, info.role);
        let phase = get_phase(kind, &handle);
        let role = match kind {
            StreamKind::Infeed => Role::Infeed,
            StreamKind::Outfeed => Role::Outfeed,
            _ => info.role,
        };
        let (ty, extra) = info.shape;
        self.streams.push(Stream {
            handle,
            name: info.name,
            role,
            kind,
            direction: get_direction(kind),
            phase,
            program: phase,
            ty,
            extra_byte_count: extra,
            feed_index,
            key: None,
        });
    }

    fn add_feed(&mut self, info: FeedInfo, kind: StreamKind) {
        let first_stream_id = self.streams.next_key();
        for stream_info in info.streams {
            self.add_stream(stream_info, kind, Some(self.feeds.len()));
        }
        self.feeds.push(Feed {
            name: info.name,
            direction: get_direction(kind),
            streams: IdRange::new(first_stream_id, self.streams.next_key()),
        });
    }
}

/// Lists the streams in the SDK's order: inputs, infeeds, the seed, outputs, outfeeds.
pub(super) fn build_stream_table(metadata: Metadata, is_verified: bool) -> StreamTable {
    let mut table = StreamTable {
        streams: IdVec::new(),
        feeds: Vec::new(),
    };
    let expected_count = metadata.inputs.len() + metadata.outputs.len() + 16;
    reserve_prefaulted(&mut table.streams.raw, expected_count);
    for info in metadata.inputs {
        table.add_stream(info, StreamKind::Input, None);
    }
    for info in metadata.infeeds {
        table.add_feed(info, StreamKind::Infeed);
    }
    let seed_handle = metadata.config.random_number_seed_handle;
    if !seed_handle.is_empty() {
        let info = StreamInfo {
            name: seed_handle.clone(),
            handle: seed_handle,
            shape: (TensorType::new(Dtype::U64, Shape::default()), 0),
            role: Role::NotSet,
        };
        table.add_stream(info, StreamKind::Seed, None);
    }
    for info in metadata.outputs {
        table.add_stream(info, StreamKind::Output, None);
    }
    for info in metadata.outfeeds {
        table.add_feed(info, StreamKind::Outfeed);
    }
    for stream in &mut table.streams {
        stream.key = metadata.verification_info.get(&*stream.handle).copied();
        if is_verified {
            stream.program = Program::FusedSequence;
        }
    }
    table
}
