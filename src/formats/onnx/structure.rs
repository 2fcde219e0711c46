//! Decodes the [`Structure`] of a model, for comparison.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;

use super::decoder::{ModelSource, read_tensor_type};
use super::field;
use super::literals::{read_literals, read_number_literals};
use super::read::find_value_field;
use super::schema::{MAX_GRAPH_DEPTH, read_domain, read_opsets, read_sparse_name};
use super::value_info::decode_value_info;
use crate::base::error::{Context, Result, ensure, invalid};
use crate::formats::context::ReadContext;
use crate::formats::protobuf::{Message, NumberEncoding};
use crate::ir::diff::structure::{
    Attribute, AttributeValue, Constant, Function, Graph, Literal, Node, NodeId, Port, Source,
    Structure, Value, ValueId, qualify_name,
};
use crate::tensor::storage::{InputFile, Region};

#[derive(Default)]
struct Declaration {
    name: String,
    type_text: String,
    other_type: Vec<Literal>,
}

impl Declaration {
    fn into_port(self, value: ValueId) -> Port {
        Port {
            value,
            type_text: self.type_text,
            other_type: self.other_type,
        }
    }
}

struct StructureBuilder<'a> {
    source: ModelSource<'a>,
    scopes: Vec<HashMap<String, ValueId>>,
    nodes: Vec<Node>,
    values: Vec<Value>,
}

pub fn read_file_structure(path: &Path) -> Result<Structure> {
    let mut context = ReadContext::new(&InputFile::open(path)?);
    let region = context.region.clone();
    read_structure(&region, ModelSource::File(&mut context)).with_path(path)
}

/// Reads the structure of the model inside a compiled bundle.
pub fn read_embedded_structure(region: &Region) -> Result<Structure> {
    read_structure(region, ModelSource::Embedded)
}

fn read_structure(region: &Region, source: ModelSource) -> Result<Structure> {
    let model = Message::parse(region)?;
    let mut builder = StructureBuilder {
        source,
        scopes: Vec::new(),
        nodes: Vec::new(),
        values: Vec::new(),
    };
    let Some(graph) = model.read_message(field::model::GRAPH)? else {
        return Err(invalid!("the model has no graph"));
    };
    let main_graph = builder.read_graph(&graph)?;
    let mut functions = BTreeMap::new();
    for function in model.read_messages(field::model::FUNCTIONS) {
        use field::function::{DOMAIN, NAME, OVERLOAD};
        let function = function?;
        let name = read_qualified_name(&function, DOMAIN, NAME, OVERLOAD)?;
        functions.insert(name, builder.read_function(&function)?);
    }
    Ok(Structure {
        opsets: read_opsets(&model, field::model::OPSET_IMPORT)?,
        training_info: read_literals(&model, |number| number == field::model::TRAINING_INFO)?,
        main_graph,
        functions,
        nodes: builder.nodes,
        values: builder.values,
    })
}

fn read_qualified_name(message: &Message, domain: u32, name: u32, overload: u32) -> Result<String> {
    let domain = read_domain(message, domain)?;
    let overload = message.read_string(overload)?;
    Ok(qualify_name(
        &domain,
        &message.read_string(name)?,
        &overload,
    ))
}

fn read_declarations(graph: &Message, number: u32) -> Result<Vec<Declaration>> {
    let mut declarations = Vec::new();
    for info in graph.read_messages(number) {
        let info = info?;
        let decoded = decode_value_info(&info)?;
        let mut other_type = Vec::new();
        if decoded.dtype.is_none() {
            other_type = read_literals(&info, |number| number == field::value_info::TYPE)?;
        }
        declarations.push(Declaration {
            type_text: decoded.to_string(),
            name: decoded.name,
            other_type,
        });
    }
    Ok(declarations)
}

fn read_untyped_declarations(function: &Message, number: u32) -> Result<Vec<Declaration>> {
    let names = function.read_strings(number)?;
    Ok(names
        .into_iter()
        .map(|name| Declaration {
            name,
            ..Declaration::default()
        })
        .collect())
}

/// Omitted optional inputs and outputs at the end of the list are the same as absent ones.
fn read_operand_names(node: &Message, number: u32) -> Result<Vec<String>> {
    let mut names = node.read_strings(number)?;
    while names.pop_if(|name| name.is_empty()).is_some() {}
    Ok(names)
}

fn read_attribute_value(message: &Message) -> Result<AttributeValue> {
    use field::attribute::{
        FLOAT, FLOATS, INT, INTS, REFERENCE, STRING, STRINGS, TYPE_PROTO, TYPE_PROTOS,
    };
    let is_reference = !message.read_string(REFERENCE)?.is_empty();
    let get_bits = |number| message.get_number(number).unwrap_or(0);
    Ok(match find_value_field(message).filter(|_| !is_reference) {
        Some(INT) => AttributeValue::Int(get_bits(INT).cast_signed()),
        Some(FLOAT) => AttributeValue::Float(get_bits(FLOAT) as u32),
        Some(STRING) => AttributeValue::Text(message.read_string(STRING)?),
        Some(INTS) => AttributeValue::Ints(message.read_integers(INTS)?),
        Some(FLOATS) => {
            let numbers = message.read_numbers(FLOATS, NumberEncoding::Fixed32)?;
            AttributeValue::Floats(numbers.into_iter().map(|bits| bits as u32).collect())
        }
        Some(STRINGS) => AttributeValue::Texts(message.read_strings(STRINGS)?),
        _ => AttributeValue::Other(read_literals(message, |number| {
            matches!(number, REFERENCE | TYPE_PROTO | TYPE_PROTOS)
        })?),
    })
}

impl StructureBuilder<'_> {
    fn define_value(&mut self, name: String, source: Source) -> ValueId {
        let id = self.values.len();
        if let Some(scope) = self.scopes.last_mut() {
            scope.insert(name.clone(), id);
        }
        self.values.push(Value { name, source });
        id
    }

    fn resolve_name(&mut self, name: String) -> ValueId {
        match self.scopes.iter().rev().find_map(|scope| scope.get(&name)) {
            Some(&id) => id,
            None => self.define_value(name, Source::Undefined),
        }
    }

    fn enter_scope(&mut self, inputs: Vec<Declaration>, is_main: bool) -> Result<Vec<Port>> {
        ensure!(
            self.scopes.len() < MAX_GRAPH_DEPTH,
            "graphs are nested more than {MAX_GRAPH_DEPTH} deep"
        );
        self.scopes.push(HashMap::new());
        let mut ports = Vec::new();
        for (index, input) in inputs.into_iter().enumerate() {
            let source = if is_main {
                Source::GraphInput
            } else {
                Source::LocalInput { index }
            };
            let value = self.define_value(input.name.clone(), source);
            ports.push(input.into_port(value));
        }
        Ok(ports)
    }

    fn leave_scope(&mut self, outputs: Vec<Declaration>) -> Vec<Port> {
        let mut ports = Vec::new();
        for output in outputs {
            let value = self.resolve_name(output.name.clone());
            ports.push(output.into_port(value));
        }
        self.scopes.pop();
        ports
    }

    fn read_graph(&mut self, graph: &Message) -> Result<Graph> {
        let declarations = read_declarations(graph, field::graph::INPUT)?;
        let mut inputs = self.enter_scope(declarations, self.scopes.is_empty())?;
        for tensor in graph.read_messages(field::graph::INITIALIZER) {
            let tensor = tensor?;
            let constants = vec![self.read_dense_tensor(&tensor)?];
            let name = tensor.read_string(field::tensor::NAME)?;
            self.define_value(name, Source::Initializer { constants });
        }
        for tensor in graph.read_messages(field::graph::SPARSE_INITIALIZER) {
            let tensor = tensor?;
            let constants = self.read_sparse_tensor(&tensor)?;
            self.define_value(
                read_sparse_name(&tensor)?,
                Source::Initializer { constants },
            );
        }
        // Older models list each initializer as an input too.
        inputs.retain(|port| self.resolve_name(self.values[port.value].name.clone()) == port.value);
        let nodes = self.read_nodes(graph, field::graph::NODE)?;
        let outputs = self.leave_scope(read_declarations(graph, field::graph::OUTPUT)?);
        Ok(Graph {
            nodes,
            inputs,
            outputs,
        })
    }

    fn read_function(&mut self, function: &Message) -> Result<Function> {
        let inputs = self.enter_scope(
            read_untyped_declarations(function, field::function::INPUT)?,
            false,
        )?;
        let nodes = self.read_nodes(function, field::function::NODE)?;
        let attribute_defaults =
            self.read_attributes(function, field::function::ATTRIBUTE_DEFAULT)?;
        let outputs = self.leave_scope(read_untyped_declarations(
            function,
            field::function::OUTPUT,
        )?);
        Ok(Function {
            opsets: read_opsets(function, field::function::OPSET_IMPORT)?,
            attribute_names: function.read_strings(field::function::ATTRIBUTE_NAME)?,
            attribute_defaults,
            body: Graph {
                nodes,
                inputs,
                outputs,
            },
        })
    }

    /// Defines all outputs before it resolves any input, so the nodes may be in any order.
    fn read_nodes(&mut self, parent: &Message, number: u32) -> Result<Range<NodeId>> {
        use field::node::{ATTRIBUTE, DOMAIN, INPUT, NAME, OP_TYPE, OUTPUT, OVERLOAD};
        let messages = parent.read_messages(number).collect::<Result<Vec<_>>>()?;
        let first_node_id = self.nodes.len();
        for (node, message) in (first_node_id..).zip(&messages) {
            let mut outputs = Vec::new();
            for (index, name) in read_operand_names(message, OUTPUT)?.into_iter().enumerate() {
                let source = Source::NodeOutput { node, index };
                let output = if name.is_empty() {
                    None
                } else {
                    Some(self.define_value(name, source))
                };
                outputs.push(output);
            }
            let op_type = read_qualified_name(message, DOMAIN, OP_TYPE, OVERLOAD)?;
            self.nodes.push(Node {
                name: message.read_string(NAME)?,
                op_type,
                outputs,
                ..Node::default()
            });
        }
        for (node, message) in (first_node_id..).zip(&messages) {
            for name in read_operand_names(message, INPUT)? {
                let input = if name.is_empty() {
                    None
                } else {
                    Some(self.resolve_name(name))
                };
                self.nodes[node].inputs.push(input);
            }
            self.nodes[node].attributes = self.read_attributes(message, ATTRIBUTE)?;
        }
        Ok(first_node_id..first_node_id + messages.len())
    }

    fn read_attributes(
        &mut self,
        parent: &Message,
        number: u32,
    ) -> Result<BTreeMap<String, Attribute>> {
        let mut attributes = BTreeMap::new();
        for message in parent.read_messages(number) {
            let message = message?;
            attributes.insert(
                message.read_string(field::attribute::NAME)?,
                self.read_attribute(&message)?,
            );
        }
        Ok(attributes)
    }

    fn read_attribute(&mut self, message: &Message) -> Result<Attribute> {
        use field::attribute::{GRAPH, GRAPHS, SPARSE_TENSOR, SPARSE_TENSORS, TENSOR, TENSORS};
        let mut constants = Vec::new();
        for tensor in message
            .read_messages(TENSOR)
            .chain(message.read_messages(TENSORS))
        {
            constants.push(self.read_dense_tensor(&tensor?)?);
        }
        for tensor in message
            .read_messages(SPARSE_TENSOR)
            .chain(message.read_messages(SPARSE_TENSORS))
        {
            constants.extend(self.read_sparse_tensor(&tensor?)?);
        }
        let mut graphs = Vec::new();
        for graph in message
            .read_messages(GRAPH)
            .chain(message.read_messages(GRAPHS))
        {
            graphs.push(self.read_graph(&graph?)?);
        }
        Ok(Attribute {
            value: read_attribute_value(message)?,
            constants,
            graphs,
        })
    }

    fn read_dense_tensor(&mut self, tensor: &Message) -> Result<Constant> {
        use field::tensor::{
            DATA_TYPE, DIMS, DOUBLE_DATA, FLOAT_DATA, INT32_DATA, INT64_DATA, SEGMENT, STRING_DATA,
            UINT64_DATA,
        };
        if let Ok(ty) = read_tensor_type(tensor) {
            let mut data = None;
            if !self.source.is_parameter(tensor, &ty) {
                data = Some(self.source.decode_tensor(tensor)?);
            }
            return Ok(Constant::new(&ty, data));
        }
        let mut literals = read_literals(tensor, |number| matches!(number, SEGMENT | STRING_DATA))?;
        for (number, encoding) in [
            (FLOAT_DATA, NumberEncoding::Fixed32),
            (DOUBLE_DATA, NumberEncoding::Fixed64),
            (INT32_DATA, NumberEncoding::Varint),
            (INT64_DATA, NumberEncoding::Varint),
            (UINT64_DATA, NumberEncoding::Varint),
        ] {
            literals.extend(read_number_literals(tensor, number, encoding)?);
        }
        let raw_data = self.source.locate_raw_data(tensor, u64::MAX)?;
        let bytes = raw_data.unwrap_or(Region::from_bytes(Vec::new()));
        Ok(Constant {
            dtype_name: format!("element type {}", tensor.get_number(DATA_TYPE).unwrap_or(0)),
            dims: tensor.read_integers(DIMS)?,
            literals,
            data: Some(bytes.to_byte_tensor()),
        })
    }

    fn read_sparse_tensor(&mut self, tensor: &Message) -> Result<Vec<Constant>> {
        use field::sparse_tensor::{DIMS, INDICES, VALUES};
        let mut constants = vec![Constant {
            dtype_name: "sparse".into(),
            dims: tensor.read_integers(DIMS)?,
            literals: Vec::new(),
            data: None,
        }];
        for part in tensor
            .read_messages(VALUES)
            .chain(tensor.read_messages(INDICES))
        {
            constants.push(self.read_dense_tensor(&part?)?);
        }
        Ok(constants)
    }
}
