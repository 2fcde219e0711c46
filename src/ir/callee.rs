//! Reads PopART's Call op as the call of a function, so that it is inlined as one.

use super::model::{Attribute, Function, GraphDef, Node};
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::base::text::quote;

const CALLEE_ATTRIBUTE: &str = "callee";

impl Node {
    pub(super) fn is_popart_call(&self) -> bool {
        self.op_type == "Call" && self.domain == "ai.graphcore"
    }

    /// Returns the graph of a Call as a function, in which the initializers are Constant nodes.
    pub(super) fn read_callee(&self) -> Result<Function> {
        let Some(Attribute::Graph(callee)) = self.find_attribute(CALLEE_ATTRIBUTE) else {
            return Err(invalid!("the attribute {CALLEE_ATTRIBUTE} must be a graph"));
        };
        if let Some(initializer) = callee.list_used_unsupported_initializers().first() {
            let name = quote(&initializer.name);
            return Err(unsupported!("{name}: {}", initializer.reason));
        }
        let mut body = callee.clone();
        for initializer in std::mem::take(&mut body.initializers) {
            let Some(value) = initializer.data else {
                return Err(invalid!("{} has no data", quote(&initializer.name)));
            };
            // An initializer that is also an input is that input's default.
            let mut inputs = body.inputs.iter();
            match inputs.position(|input| input.name == initializer.name) {
                Some(index) if index < self.inputs.len() => continue,
                Some(index) => drop(body.inputs.remove(index)),
                None => {}
            }
            body.nodes.push(Node {
                op_type: "Constant".into(),
                outputs: vec![initializer.name],
                attributes: vec![("value".into(), Attribute::Tensor(value))],
                ..Node::default()
            });
        }
        ensure!(
            self.inputs.len() == body.inputs.len() && self.outputs.len() <= body.outputs.len(),
            "the callee has {} inputs and {} outputs, but is called with {} and {}",
            body.inputs.len(),
            body.outputs.len(),
            self.inputs.len(),
            self.outputs.len()
        );
        Ok(Function {
            body,
            ..Function::default()
        })
    }
}

impl GraphDef {
    /// Whether this graph or a nested one has a Call.
    pub(super) fn has_popart_call(&self) -> bool {
        let mut nodes = self.nodes.iter();
        nodes.any(|node| node.is_popart_call() || node.iter_subgraphs().any(Self::has_popart_call))
    }
}
