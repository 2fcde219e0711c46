//! Replaces each call of a model-local function with the function's nodes.

use std::collections::{HashMap, HashSet};

use super::graph::Graph;
use super::model::{Attribute, Function, GraphDef, Model, Node};
use super::op::OpKind;
use crate::base::error::{Context, Result, ensure, rejected};
use crate::base::text::quote;

const MAX_CALL_DEPTH: usize = 64;
/// Each function may nest its subgraphs as deep as a file allows, so calls multiply that depth.
const MAX_SUBGRAPH_DEPTH: usize = 64;
/// The limit on the memory of all inlined nodes, whose count may be exponential in the file size.
const MAX_INLINED_MIB: usize = 128;

/// A node that calls no function.
struct InlinedNode {
    node: Node,
    opset: i64,
}

impl Graph {
    /// As [`Self::new`], with each function call replaced by ops named `NODE/inner`.
    pub fn from_model(model: &Model) -> Result<Self> {
        if !model.has_calls() {
            return Self::new(&model.graph, model.opset);
        }
        let mut inliner = Inliner::new(model);
        let mut definition = model.graph.clone();
        let mut node_indices = Vec::new();
        let mut opsets = Vec::new();
        for (node_index, node) in (0..).zip(std::mem::take(&mut definition.nodes)) {
            for inlined in inliner.inline_node(node, model.opset)? {
                definition.nodes.push(inlined.node);
                node_indices.push(node_index);
                opsets.push(inlined.opset);
            }
        }
        let mut graph = Self::new(&definition, model.opset)?;
        for op in &mut graph.ops {
            if let OpKind::Model(index) = &mut op.kind {
                op.opset = opsets[*index];
                *index = node_indices[*index];
            }
        }
        Ok(graph)
    }
}

impl Model {
    fn has_calls(&self) -> bool {
        !self.functions.is_empty() || self.graph.has_popart_call()
    }

    /// Returns the model with each function call replaced by ops named `NODE/inner`. Returns `None`
    /// if there is no function, or if one has another opset, which one graph cannot express.
    pub(crate) fn inline_functions(&self) -> Result<Option<Self>> {
        if !self.has_calls() {
            return Ok(None);
        }
        let mut inliner = Inliner::new(self);
        let mut model = self.clone();
        for node in std::mem::take(&mut model.graph.nodes) {
            for inlined in inliner.inline_node(node, self.opset)? {
                if inlined.opset != self.opset {
                    return Ok(None);
                }
                model.graph.nodes.push(inlined.node);
            }
        }
        for function in std::mem::take(&mut model.functions) {
            let imports = function.opsets.into_iter();
            for (domain, version) in imports.filter(|(domain, _)| !domain.is_empty()) {
                model.domain_opsets.entry(domain).or_insert(version);
            }
        }
        Ok(Some(model))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct FunctionKey {
    domain: String,
    name: String,
    overload: String,
}

struct Inliner<'a> {
    functions: HashMap<FunctionKey, &'a Function>,
    call_stack: Vec<&'a Function>,
    subgraph_depth: usize,
    used_names: HashSet<String>,
    last_suffix: usize,
    inlined_bytes: usize,
}

/// One call of a function.
struct Call<'a> {
    node: &'a Node,
    function: &'a Function,
    name_prefix: String,
    /// The caller's name for each tensor of the function. An omitted input has an empty one.
    tensor_names: HashMap<String, String>,
}

impl<'a> Inliner<'a> {
    fn new(model: &'a Model) -> Self {
        let mut functions = HashMap::new();
        for function in &model.functions {
            let key = FunctionKey {
                domain: function.domain.clone(),
                name: function.name.clone(),
                overload: function.overload.clone(),
            };
            functions.insert(key, function);
        }
        let mut used_names = HashSet::new();
        collect_tensor_names(&model.graph, &mut used_names);
        Self {
            functions,
            call_stack: Vec::new(),
            subgraph_depth: 0,
            used_names,
            last_suffix: 0,
            inlined_bytes: 0,
        }
    }

    /// Returns the nodes that replace `node`, which is in a graph or function of `opset`.
    fn inline_node(&mut self, mut node: Node, opset: i64) -> Result<Vec<InlinedNode>> {
        if node.is_popart_call() {
            return self.inline_popart_call(&node, opset);
        }
        let key = FunctionKey {
            domain: node.domain.clone(),
            name: node.op_type.clone(),
            overload: node.overload.clone(),
        };
        if let Some(&function) = self.functions.get(&key) {
            self.check_call(&node, function)?;
            self.call_stack.push(function);
            let inlined_nodes = self.inline_call(Call::new(&node, function), opset);
            self.call_stack.pop();
            return inlined_nodes;
        }
        for (_, attribute) in &mut node.attributes {
            if let Attribute::Graph(subgraph) = attribute {
                self.inline_subgraph(subgraph, opset)?;
            }
        }
        Ok(vec![InlinedNode { node, opset }])
    }

    /// Unlike a function, the callee may read the tensors of the enclosing graphs.
    fn inline_popart_call(&mut self, node: &Node, opset: i64) -> Result<Vec<InlinedNode>> {
        let label = || format!("op {} (Call)", quote(node.get_display_name()));
        let mut function = node.read_callee().with_context(label)?;
        // Nested calls come first, so that each level adds its prefix to a name only once.
        self.inline_subgraph(&mut function.body, opset)?;
        let mut call = Call::new(node, &function);
        for name in node.list_captures() {
            call.tensor_names.insert(name.clone(), name);
        }
        self.inline_call(call, opset)
    }

    fn inline_subgraph(&mut self, subgraph: &mut GraphDef, opset: i64) -> Result<()> {
        if self.subgraph_depth == MAX_SUBGRAPH_DEPTH {
            return Err(rejected!(
                "the model's function calls nest graphs more than {MAX_SUBGRAPH_DEPTH} deep, \
                 which is the limit"
            ));
        }
        self.subgraph_depth += 1;
        for node in std::mem::take(&mut subgraph.nodes) {
            for inlined in self.inline_node(node, opset)? {
                subgraph.nodes.push(inlined.node);
            }
        }
        self.subgraph_depth -= 1;
        Ok(())
    }

    fn check_call(&self, node: &Node, function: &Function) -> Result<()> {
        let name = quote(&function.name);
        let mut callers = self.call_stack.iter();
        ensure!(
            !callers.any(|&caller| std::ptr::eq(caller, function)),
            "the function {name} is recursive, which ONNX does not allow"
        );
        if self.call_stack.len() >= MAX_CALL_DEPTH {
            return Err(rejected!(
                "the call of the function {name} is nested in {MAX_CALL_DEPTH} others, \
                 which is the limit"
            ));
        }
        let input_count = function.body.inputs.len();
        let output_count = function.body.outputs.len();
        ensure!(
            node.inputs.len() <= input_count && node.outputs.len() <= output_count,
            "the function {name} has {input_count} inputs and {output_count} outputs, \
             but is called with {} and {}",
            node.inputs.len(),
            node.outputs.len()
        );
        Ok(())
    }

    fn inline_call(&mut self, mut call: Call, caller_opset: i64) -> Result<Vec<InlinedNode>> {
        let Call { node, function, .. } = call;
        let opset = function.opsets.get("").copied().unwrap_or(caller_opset);
        let aliases = call.bind_outputs();
        let mut inlined_nodes = Vec::new();
        for mut inner_node in function.body.nodes.iter().cloned() {
            self.substitute_node(&mut inner_node, &mut call)?;
            inner_node.inherit_placement(node);
            inlined_nodes.extend(self.inline_node(inner_node, opset)?);
        }
        for mut alias in aliases {
            self.rename_tensor(&mut alias.inputs[0], &mut call);
            self.count_node_bytes(&alias)?;
            inlined_nodes.push(InlinedNode { node: alias, opset });
        }
        Ok(inlined_nodes)
    }

    /// Gives a copy of a function's node the names and attribute values of `call`.
    fn substitute_node(&mut self, node: &mut Node, call: &mut Call) -> Result<()> {
        node.name = format!("{}/{}", call.name_prefix, node.get_display_name());
        for name in node.inputs.iter_mut().chain(&mut node.outputs) {
            self.rename_tensor(name, call);
        }
        for (name, mut attribute) in std::mem::take(&mut node.attributes) {
            match &mut attribute {
                Attribute::Graph(subgraph) => self.substitute_graph(subgraph, call)?,
                Attribute::Reference(referenced_name) => {
                    // An attribute that neither the caller nor a default sets is omitted.
                    let Some(value) = call.find_attribute(referenced_name) else {
                        continue;
                    };
                    attribute = value.clone();
                    self.count_bytes(count_subgraph_bytes(&attribute))?;
                }
                _ => {}
            }
            node.attributes.push((name, attribute));
        }
        self.count_node_bytes(node)
    }

    fn substitute_graph(&mut self, graph: &mut GraphDef, call: &mut Call) -> Result<()> {
        let declarations = graph.inputs.iter_mut().chain(&mut graph.outputs);
        for declared in declarations.chain(&mut graph.values) {
            self.rename_tensor(&mut declared.name, call);
            self.count_bytes(size_of_val(declared) + declared.name.len())?;
        }
        for initializer in &mut graph.initializers {
            self.rename_tensor(&mut initializer.name, call);
            self.count_bytes(size_of_val(initializer) + initializer.name.len())?;
        }
        for node in &mut graph.nodes {
            self.substitute_node(node, call)?;
        }
        Ok(())
    }

    fn rename_tensor(&mut self, name: &mut String, call: &mut Call) {
        if name.is_empty() {
            return;
        }
        if !call.tensor_names.contains_key(name) {
            let mut outer_name = format!("{}/{name}", call.name_prefix);
            while !self.used_names.insert(outer_name.clone()) {
                self.last_suffix += 1;
                outer_name = format!("{}/{name}_{}", call.name_prefix, self.last_suffix);
            }
            call.tensor_names.insert(name.clone(), outer_name);
        }
        *name = call.tensor_names[name].clone();
    }

    fn count_node_bytes(&mut self, node: &Node) -> Result<()> {
        self.count_bytes(count_own_bytes(node))
    }

    fn count_bytes(&mut self, byte_count: usize) -> Result<()> {
        self.inlined_bytes += byte_count;
        if self.inlined_bytes > MAX_INLINED_MIB << 20 {
            return Err(rejected!(
                "the model's function calls expand to more than {MAX_INLINED_MIB} MiB of nodes, \
                 which is the limit"
            ));
        }
        Ok(())
    }
}

impl<'a> Call<'a> {
    fn new(node: &'a Node, function: &'a Function) -> Self {
        let mut tensor_names = HashMap::new();
        for (index, parameter) in function.body.inputs.iter().enumerate() {
            let argument = node.inputs.get(index).cloned().unwrap_or_default();
            tensor_names.insert(parameter.name.clone(), argument);
        }
        Self {
            node,
            function,
            name_prefix: node.get_display_name().into(),
            tensor_names,
        }
    }

    /// Gives the function's outputs the caller's names. Returns an Identity node for each output
    /// that is also an input or an earlier output; its input still has the function's name.
    fn bind_outputs(&mut self) -> Vec<Node> {
        let mut aliases = Vec::new();
        for (result, name) in self.function.body.outputs.iter().zip(&self.node.outputs) {
            if name.is_empty() {
                continue;
            }
            if !self.tensor_names.contains_key(&result.name) {
                self.tensor_names.insert(result.name.clone(), name.clone());
                continue;
            }
            let mut alias = Node {
                name: format!("{}/Identity", self.name_prefix),
                op_type: "Identity".into(),
                inputs: vec![result.name.clone()],
                outputs: vec![name.clone()],
                ..Node::default()
            };
            alias.inherit_placement(self.node);
            aliases.push(alias);
        }
        aliases
    }

    fn find_attribute(&self, name: &str) -> Option<&'a Attribute> {
        let mut defaults = self.function.attribute_defaults.iter();
        let default = defaults.find(|(key, _)| key == name);
        let passed = self.node.find_attribute(name);
        passed.or(default.map(|(_, value)| value))
    }
}

fn collect_tensor_names(graph: &GraphDef, names: &mut HashSet<String>) {
    names.extend(graph.inputs.iter().map(|input| input.name.clone()));
    names.extend(graph.initializers.iter().map(|item| item.name.clone()));
    for node in &graph.nodes {
        names.extend(node.outputs.iter().cloned());
        for subgraph in node.iter_subgraphs() {
            collect_tensor_names(subgraph, names);
        }
    }
}

/// Estimates the memory of `node`, without its subgraphs.
fn count_own_bytes(node: &Node) -> usize {
    let count_text_bytes = |text: &String| size_of::<String>() + text.len();
    let names = node.inputs.iter().chain(&node.outputs);
    let mut byte_count = size_of::<Node>() + node.name.len() + node.op_type.len();
    byte_count += names.map(count_text_bytes).sum::<usize>();
    for (key, value) in &node.metadata {
        byte_count += count_text_bytes(key) + count_text_bytes(value);
    }
    for (name, attribute) in &node.attributes {
        byte_count += count_text_bytes(name) + size_of::<Attribute>();
        byte_count += match attribute {
            Attribute::Text(text) => text.len(),
            Attribute::Ints(values) => size_of_val(&values[..]),
            Attribute::Floats(values) => size_of_val(&values[..]),
            Attribute::Texts(texts) => texts.iter().map(count_text_bytes).sum(),
            _ => 0,
        };
    }
    byte_count
}

fn count_subgraph_bytes(attribute: &Attribute) -> usize {
    let Attribute::Graph(graph) = attribute else {
        return 0;
    };
    let mut byte_count = 0;
    for node in &graph.nodes {
        byte_count += count_own_bytes(node);
        for (_, inner_attribute) in &node.attributes {
            byte_count += count_subgraph_bytes(inner_attribute);
        }
    }
    byte_count
}
