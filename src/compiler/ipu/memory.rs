//! An estimate of tile memory. Code, exchange buffers and the temporaries of ops are not counted.

use std::collections::{HashMap, HashSet};

use super::allocation::TensorAllocation;
use super::allocation::allocate_tensors;
use super::layout::Layout;
use super::target::Target;
use super::tiles::{Mapping, compute_imbalance};
use crate::base::error::{Result, invalid};
use crate::base::text::{self, quote};
use crate::compiler::plan::Plan;
use crate::ir::copy::Ipu;
use crate::tensor::{TensorType, check_allocation};

pub const ESTIMATE_SCOPE: &str =
    "an estimate: code, exchange buffers and temporaries are not counted";

/// Tensors that occupy memory, and are not counted.
struct Omission {
    /// `None` if the IPU is not known.
    ipu: Option<Ipu>,
    description: String,
}

/// The tile memory of one replica.
pub struct MemoryEstimate {
    pub target: Target,
    pub tensors: Vec<TensorAllocation>,
    omissions: Vec<Omission>,
    has_model: bool,
    /// The bytes on each tile of each IPU.
    pub bytes_by_tile: Vec<u64>,
}

/// The field names are keys of `memory --json`.
#[derive(Clone, Copy, serde::Serialize)]
pub struct IpuUsage {
    pub ipu: usize,
    pub bytes: u64,
    pub max_tile_bytes: u64,
    pub imbalance: u64,
    /// `None` if the counted tensors fit, but others were omitted.
    pub fits: Option<bool>,
}

/// The tile on which each tensor starts.
#[derive(Clone, Copy, Default)]
pub struct MappingOptions {
    /// Starts each tensor after the previous one's last tile, instead of on tile 0.
    pub spread: bool,
    pub descending: bool,
}

impl MemoryEstimate {
    /// Fails if an input has a dynamic dimension. `unbound_names` are streams that `plan` lacks.
    pub fn from_plan(
        plan: &Plan,
        unbound_names: &[&str],
        target: Target,
        options: MappingOptions,
    ) -> Result<Self> {
        plan.graph.check_input_shapes()?;
        let mut tensors = allocate_tensors(plan, target.tiles);
        let loads = map_to_tiles(&mut tensors, plan.ipu_count, target, options)?;
        let omissions = find_omissions(plan, unbound_names);
        Ok(Self {
            target,
            tensors,
            omissions,
            has_model: true,
            bytes_by_tile: loads,
        })
    }

    /// Counts only `streams`, each distributed over all `ipu_count` IPUs.
    pub fn from_streams<'a>(
        streams: impl Iterator<Item = (&'a str, &'a TensorType)>,
        ipu_count: usize,
        target: Target,
        options: MappingOptions,
    ) -> Result<Self> {
        let mut tensors = Vec::new();
        for (name, ty) in streams {
            tensors.push(TensorAllocation {
                name: name.into(),
                ty: ty.clone(),
                ipu: Ipu(0),
                kind: None,
                layout: Layout::create_linear(ty, ipu_count * target.tiles),
                instance_count: 1,
            });
        }
        let loads = map_to_tiles(&mut tensors, ipu_count, target, options)?;
        Ok(Self {
            target,
            tensors,
            omissions: Vec::new(),
            has_model: false,
            bytes_by_tile: loads,
        })
    }

    /// Returns what the estimate leaves out.
    pub fn list_notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.has_model {
            let note = "without a model only the streams' tensors are counted, \
                        spread over all IPUs of a replica";
            notes.push(note.into());
        }
        if !self.omissions.is_empty() {
            let descriptions = self.omissions.iter().map(|omission| &omission.description);
            notes.push(format!(
                "not counted: {}",
                text::join_abbreviated(descriptions, 5)
            ));
        }
        notes
    }

    pub fn list_ipu_usage(&self) -> Vec<IpuUsage> {
        let incomplete_ipus: HashSet<Option<Ipu>> =
            self.omissions.iter().map(|omission| omission.ipu).collect();
        let mut usages = Vec::new();
        for (ipu, tile_loads) in self.bytes_by_tile.chunks(self.target.tiles).enumerate() {
            let max_tile_bytes = tile_loads.iter().copied().max().unwrap_or(0);
            let fits = if max_tile_bytes > self.target.tile_bytes {
                Some(false)
            } else if incomplete_ipus.contains(&None) || incomplete_ipus.contains(&Some(Ipu(ipu))) {
                None
            } else {
                Some(true)
            };
            usages.push(IpuUsage {
                ipu,
                bytes: tile_loads.iter().copied().fold(0, u64::saturating_add),
                max_tile_bytes,
                imbalance: compute_imbalance(tile_loads, 0),
                fits,
            });
        }
        usages
    }

    pub fn require_allocation(&self, name: &str) -> Result<&TensorAllocation> {
        let allocation = self
            .tensors
            .iter()
            .find(|allocation| allocation.name == name);
        allocation.ok_or_else(|| {
            let candidates = self
                .tensors
                .iter()
                .map(|allocation| allocation.name.as_str());
            let suggestion = text::format_suggestion(name, candidates);
            invalid!(
                "no tensor of a known shape is named {}.{suggestion}",
                quote(name)
            )
        })
    }
}

/// Sets the first tile of each of `tensors`, and returns the bytes on each tile of each IPU.
fn map_to_tiles(
    tensors: &mut [TensorAllocation],
    ipu_count: usize,
    target: Target,
    options: MappingOptions,
) -> Result<Vec<u64>> {
    check_allocation((size_of::<u64>() * ipu_count * target.tiles) as u64)?;
    let mut next_tiles = vec![0; ipu_count];
    // Many tensors share a mapping, whose tiles are then visited once.
    let mut element_sizes: HashMap<(Ipu, Mapping), u64> = HashMap::new();
    for tensor in tensors {
        let mapping = &mut tensor.layout.mapping;
        let next_tile = &mut next_tiles[tensor.ipu.0];
        mapping.offset = *next_tile % mapping.tile_count;
        mapping.descending = options.descending;
        if options.spread && tensor.instance_count > 0 {
            *next_tile += mapping.count_used_tiles();
        }
        let element_size = (tensor.instance_count * tensor.ty.dtype.size()) as u64;
        *element_sizes.entry((tensor.ipu, *mapping)).or_default() += element_size;
    }
    let mut loads = vec![0u64; ipu_count * target.tiles];
    for ((ipu, mapping), element_size) in element_sizes {
        for range in mapping.iter_ranges() {
            let load = &mut loads[ipu.0 * target.tiles + range.tile];
            *load = load.saturating_add(element_size.saturating_mul(range.elements.len() as u64));
        }
    }
    Ok(loads)
}

fn find_omissions(plan: &Plan, unbound_names: &[&str]) -> Vec<Omission> {
    let mut omissions = Vec::new();
    for (tensor_id, tensor) in plan.graph.tensors.iter_enumerated() {
        if tensor.ty.is_none() {
            let description = format!("{} (unknown shape)", quote(&tensor.name));
            omissions.push(Omission {
                ipu: plan.owner_ipus[tensor_id],
                description,
            });
        }
    }
    for op in &plan.graph.ops {
        if op.node.iter_subgraphs().next().is_some() {
            let description = format!("the subgraphs of {}", op.format_label());
            omissions.push(Omission {
                ipu: Some(op.ipu),
                description,
            });
        }
    }
    for name in unbound_names {
        let description = format!("{} (not in the model)", quote(name));
        omissions.push(Omission {
            ipu: None,
            description,
        });
    }
    omissions
}

/// Describes each way in which the layouts of two tensors differ.
pub fn list_layout_differences(first: &TensorAllocation, second: &TensorAllocation) -> Vec<String> {
    let mut differences = Vec::new();
    if first.ipu != second.ipu {
        differences.push(format!(
            "they are on IPU {} and IPU {}",
            first.ipu, second.ipu
        ));
    }
    if first.layout.order != second.layout.order && first.ty.shape.len() == second.ty.shape.len() {
        differences.push(format!(
            "their order in memory differs: {} and {}",
            first.layout.name, second.layout.name
        ));
    }
    let tile_count = first
        .layout
        .mapping
        .tile_count
        .max(second.layout.mapping.tile_count);
    let first_ranges = first.layout.mapping.list_ranges_by_tile(tile_count);
    let second_ranges = second.layout.mapping.list_ranges_by_tile(tile_count);
    for (tile, (first, second)) in first_ranges.iter().zip(&second_ranges).enumerate() {
        if first != second {
            differences.push(format!(
                "tile {tile} holds elements {first:?} and {second:?}"
            ));
        }
    }
    differences
}
