//! A value that a PrintTensor op prints, and its text.

use super::domain::Domain;
use crate::base::ids::ReplicaId;
use crate::base::text;
use crate::ir::model::Node;
use crate::tensor::{Array, Dtype, Scalar};

pub const PRINT_OP_TYPE: &str = "PrintTensor";
/// A larger tensor is abbreviated.
const MAX_COMPLETE_ELEMENT_COUNT: usize = 1000;
/// The number of indices that an abbreviated axis keeps at each end.
const EDGE_INDEX_COUNT: usize = 3;

/// Whether `node` is a PrintTensor, or has one in a subgraph.
pub fn has_printout(node: &Node) -> bool {
    let mut inner_nodes = node.iter_subgraphs().flat_map(|subgraph| &subgraph.nodes);
    (node.op_type == PRINT_OP_TYPE && node.domain == Domain::Graphcore.name())
        || inner_nodes.any(has_printout)
}

#[derive(Clone)]
pub struct Printout {
    pub title: String,
    pub value: Array,
}

impl Printout {
    /// Returns one line, such as `title: F32 [2] = [1, 0.5]`.
    pub fn format_line(&self, replica: Option<ReplicaId>) -> String {
        let mut title = text::escape(&self.title).to_string();
        if let Some(replica) = replica {
            title += &format!(" (replica {replica})");
        }
        let ty = self.value.ty();
        let values = self.format_block(&ty.shape, 0);
        format!("{title}: {ty} = {values}")
    }

    /// Formats the block of shape `dims` that has the index `block_index` among all such blocks.
    fn format_block(&self, dims: &[usize], block_index: usize) -> String {
        let Some((&length, inner_dims)) = dims.split_first() else {
            return self.format_element(block_index);
        };
        let format_item = |index| self.format_block(inner_dims, block_index * length + index);
        let is_large = self.value.ty.shape.len() > MAX_COMPLETE_ELEMENT_COUNT;
        if is_large && length > 2 * EDGE_INDEX_COUNT {
            let head = text::join((0..EDGE_INDEX_COUNT).map(format_item), ", ");
            let tail = text::join((length - EDGE_INDEX_COUNT..length).map(format_item), ", ");
            return format!("[{head}, ..., {tail}]");
        }
        format!("[{}]", text::join((0..length).map(format_item), ", "))
    }

    fn format_element(&self, index: usize) -> String {
        let dtype = self.value.ty.dtype;
        let scalar = match dtype {
            Dtype::F64 => Scalar::Float(self.value.values::<f64>()[index]),
            Dtype::Bool => Scalar::Bool(self.value.values::<i64>()[index] != 0),
            _ if dtype.is_float() => Scalar::Float(self.value.values::<f32>()[index].into()),
            _ => Scalar::Int(self.value.values::<i64>()[index].into()),
        };
        scalar.format_shortest(dtype)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_tensor_is_abbreviated() {
        let printout = Printout {
            title: "x".into(),
            value: Array::from_i64(&[2, 600], (0..1200).collect()).unwrap(),
        };
        let expected = "x (replica 1): S64 [2, 600] = \
                        [[0, 1, 2, ..., 597, 598, 599], [600, 601, 602, ..., 1197, 1198, 1199]]";
        assert_eq!(printout.format_line(Some(ReplicaId::new(1))), expected);
    }
}
