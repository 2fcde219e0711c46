//! The text of one row of the op list, before it is fitted into columns.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::op_rows::Row;
use crate::base::text;
use crate::compiler::graph_tree::tree::{GraphTree, NodeKind};
use crate::compiler::ipu::exchange::CopyCost;
use crate::compiler::plan::Plan;
use crate::ir::op::{Op, OpKind};

/// Deeper rows are not indented further.
const MAX_INDENT_DEPTH: usize = 10;

pub struct RowCells<'a> {
    pub row: Row,
    pub is_copy: bool,
    /// The pipeline stages or the execution phases, if the plan has either.
    pub stage: String,
    pub ipu: String,
    /// The indentation and the fold marker.
    pub prefix: String,
    pub full_name: &'a str,
    /// The name without the part that the rows above it give.
    pub short_name: &'a str,
    /// The part of an op's scope that neither its name nor the rows above it give.
    pub scope: &'a str,
    pub op_type: String,
    pub output: String,
}

pub fn format_range<T: Display + PartialEq>(range: &RangeInclusive<T>) -> String {
    if range.start() == range.end() {
        range.start().to_string()
    } else {
        format!("{}–{}", range.start(), range.end())
    }
}

impl<'a> RowCells<'a> {
    /// A row of a flat list stands alone, and so has its full name and scope.
    pub fn new(
        tree: &'a GraphTree,
        plan: &'a Plan,
        row: Row,
        is_flat: bool,
        clock_hz: f64,
    ) -> Self {
        let node = &tree[row.node_id];
        let graph = tree.get_graph(plan, row.node_id);
        let last_op = node
            .op_ids
            .clone()
            .next_back()
            .map(|op_id| &graph.ops[op_id]);
        let first_output = last_op.and_then(|op| op.iter_outputs().next());
        let mut cells = Self {
            row,
            is_copy: false,
            stage: match tree.find_phases(plan, row.node_id) {
                Some(phases) => format_range(&phases),
                None if plan.is_pipelined => format_range(&node.stages),
                None => String::new(),
            },
            ipu: format_range(&node.ipus),
            prefix: String::new(),
            full_name: &node.label,
            short_name: &node.label,
            scope: "",
            op_type: text::format_count(node.op_ids.len(), "op"),
            output: first_output.map_or_default(|output| graph[output].format_type()),
        };
        if let NodeKind::Op(op_id) = node.kind {
            cells.describe_op(plan, &graph.ops[op_id], clock_hz);
            cells.scope = &node.path;
        } else if row.is_heading(tree) {
            cells.output.clear();
        }
        if node.has_error {
            cells.op_type.insert_str(0, "✗ ");
        }
        if is_flat {
            cells.short_name = cells.full_name;
        } else {
            cells.indent_below_ancestors(tree);
        }
        cells
    }

    fn describe_op(&mut self, plan: &Plan, op: &'a Op, clock_hz: f64) {
        self.full_name = &op.node.name;
        self.op_type.clone_from(&op.node.op_type);
        if let OpKind::Copy(copy) = &op.kind {
            let sources = text::join(copy.tensors_by_source().into_keys(), ",");
            self.is_copy = true;
            if op.is_optimizer_copy() {
                self.stage.clear();
            }
            self.ipu = format!("{sources}▶{}", copy.destination);
            self.op_type = "copy".into();
            if let Some(CopyCost { byte_count, time }) = plan.estimate_copy_cost(op, clock_hz) {
                self.output = format!("{} {time}", text::format_bytes(byte_count));
            }
        } else if op.prepare_error.is_some() {
            self.output = "not supported".into();
        }
    }

    fn indent_below_ancestors(&mut self, tree: &GraphTree) {
        let node_id = self.row.node_id;
        let marker = match self.row.is_unfolded {
            Some(true) => "▾ ",
            Some(false) => "▸ ",
            None if tree.has_groups() => "  ",
            None => "",
        };
        self.prefix = " ".repeat(tree[node_id].depth.min(MAX_INDENT_DEPTH)) + marker;
        let mut paths = tree
            .iter_ancestors(node_id)
            .map(|ancestor| &tree[ancestor].path);
        if let Some(path) = paths.find(|path| !path.is_empty())
            && let Some(suffix) = self.scope.strip_prefix(path)
        {
            self.scope = suffix.trim_start_matches('.');
        }
    }
}
