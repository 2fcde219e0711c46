//! A plan in Graphviz's DOT language.

use super::outlining::Outlining;
use super::plan::Plan;
use crate::base::ids::OpId;
use crate::base::text;
use crate::compiler::passes::context::ResultTensor;
use crate::ir::liveness::Liveness;
use crate::ir::op::OpKind;

/// Graphviz rejects longer strings.
const MAX_LABEL_LENGTH: usize = 2000;

/// Escapes `name` for a quoted label, the only context in which names appear.
fn escape_label(name: &str) -> String {
    let label: String = text::escape(name).chars().take(MAX_LABEL_LENGTH).collect();
    label
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('&', "&amp;")
}

struct DotWriter<'a> {
    plan: &'a Plan,
    liveness: Liveness,
    /// The statements inside each IPU's cluster.
    clusters: Vec<String>,
    /// The edges, and the nodes outside every cluster.
    top_level: String,
}

impl DotWriter<'_> {
    /// Writes a cluster for each instance of a block, inside the cluster of its IPU.
    fn write_blocks(&mut self) {
        let ops = &self.plan.graph.ops;
        let blocks = Outlining::from_plan(self.plan).blocks;
        for (block_index, block) in blocks.iter().enumerate() {
            let count = block.instances.len();
            for (number, op_ids) in (1..).zip(&block.instances) {
                // With execution phases, an instance may contain copies and span several IPUs.
                for part in op_ids.chunk_by(|&left, &right| ops[left].ipu == ops[right].ipu) {
                    let members = text::join(part.iter().map(|op_id| format!("op{op_id};")), " ");
                    let first_op = part[0];
                    self.clusters[ops[first_op].ipu.0] += &format!(
                        "    subgraph cluster_block{block_index}_op{first_op} {{\n      \
                         label=\"block {block_index}, {number} of {count}\";\n      \
                         style=rounded;\n      {members}\n    }}\n"
                    );
                }
            }
        }
    }

    fn write_op(&mut self, op_id: OpId) {
        let graph = &self.plan.graph;
        let op = &graph.ops[op_id];
        let name = escape_label(&op.node.name);
        if let OpKind::Copy(copy) = &op.kind {
            self.top_level += &format!("  op{op_id} [label=\"{name}\\n{copy}\", style=dashed];\n");
        } else {
            let mut detail = escape_label(&op.node.op_type);
            if self.plan.is_pipelined {
                detail += &format!(", stage {}", op.stage);
            }
            self.clusters[op.ipu.0] += &format!("    op{op_id} [label=\"{name}\\n{detail}\"];\n");
        }
        for input in op.iter_inputs() {
            let source = match self.liveness.get_producer(input) {
                Some(producer) => format!("op{producer}"),
                None => format!("t{input}"),
            };
            let label = escape_label(&graph[input].format_type());
            self.top_level += &format!("  {source} -> op{op_id} [label=\"{label}\"];\n");
        }
    }

    /// Writes the inputs, initializers and constants that are in use.
    fn write_source_tensors(&mut self) {
        for (tensor_id, tensor) in self.plan.graph.tensors.iter_enumerated() {
            if self.liveness.get_producer(tensor_id).is_none()
                && let Some(ipu) = self.plan.owner_ipus[tensor_id]
            {
                let label = escape_label(&tensor.name);
                let statement = format!("    t{tensor_id} [label=\"{label}\", shape=ellipse];\n");
                self.clusters[ipu.0] += &statement;
            }
        }
    }

    fn write_results(&mut self) {
        let mut index = 0;
        for ResultTensor {
            name,
            tensor: tensor_id,
        } in &self.plan.results
        {
            let Some(producer) = self.liveness.get_producer(*tensor_id) else {
                continue;
            };
            let label = escape_label(name);
            self.top_level += &format!(
                "  out{index} [label=\"{label}\", shape=ellipse, peripheries=2];\n  \
                 op{producer} -> out{index};\n"
            );
            index += 1;
        }
    }
}

impl Plan {
    /// Returns the graph with a cluster per IPU, and one per instance of a block.
    pub fn to_dot(&self) -> String {
        let mut writer = DotWriter {
            plan: self,
            liveness: self.graph.analyze_liveness(),
            clusters: vec![String::new(); self.ipu_count],
            top_level: String::new(),
        };
        for op_id in self.graph.ops.keys() {
            writer.write_op(op_id);
        }
        writer.write_blocks();
        writer.write_source_tensors();
        writer.write_results();

        let mut dot = String::from("digraph model {\n  node [shape=box];\n");
        for (ipu, statements) in writer.clusters.iter().enumerate() {
            dot += &format!("  subgraph cluster_ipu{ipu} {{\n    label=\"IPU {ipu}\";\n");
            dot += statements;
            dot += "  }\n";
        }
        dot + &writer.top_level + "}\n"
    }
}
