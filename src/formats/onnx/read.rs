//! Decodes a model without reading its weights.

use std::sync::Arc;

use super::decoder::{ModelSource, read_sparse_type, read_tensor_type};
use super::field::{attribute, function, graph, model, node, tensor};
use super::schema::{
    MAX_GRAPH_DEPTH, MessageKind, read_domain, read_entries, read_opsets, read_sparse_name,
};
use super::value_info::decode_value_infos;
use crate::base::error::{Context, Result, ensure, invalid};
use crate::base::text::quote;
use crate::formats::context::ReadContext;
use crate::formats::protobuf::{Message, NumberEncoding};
use crate::ir::model::{
    Attribute, Function, GraphDef, Initializer, Model, Node, SourceMessage, UnsupportedInitializer,
    ValueInfo,
};
use crate::tensor::storage::{InputFile, Region};
use crate::tensor::{Tensor, TensorType};

/// For a model that imports only other domains, and so has no op that the version affects.
const DEFAULT_OPSET: i64 = 13;

/// A tensor whose data is missing or damaged fails when it is read.
pub fn read_model(file: &Arc<InputFile>) -> Result<Model> {
    decode_model_file(&mut ReadContext::new(file))
}

/// Reads the model inside a compiled bundle, in which an initializer may have no data.
pub fn read_without_weights(region: &Region) -> Result<Model> {
    ModelDecoder::new(ModelSource::Embedded).decode_model(region)
}

pub fn decode_model_file(context: &mut ReadContext) -> Result<Model> {
    let region = context.region.clone();
    let mut model = ModelDecoder::new(ModelSource::File(context)).decode_model(&region)?;
    model.external_files = context.dependencies().to_vec();
    model.external_regions = context.get_siblings().clone();
    Ok(model)
}

struct ModelDecoder<'a> {
    source: ModelSource<'a>,
    /// The number of attributes that enclose the current graph.
    graph_depth: usize,
}

fn get_source(message: &Message) -> SourceMessage {
    SourceMessage(Some(message.to_region()))
}

impl<'a> ModelDecoder<'a> {
    fn new(source: ModelSource<'a>) -> Self {
        Self {
            source,
            graph_depth: 0,
        }
    }

    fn decode_model(self, region: &Region) -> Result<Model> {
        let decoded = Message::parse(region).and_then(|message| self.decode_model_fields(&message));
        decoded.with_context(|| "not an ONNX model, or a damaged one")
    }

    fn decode_model_fields(mut self, message: &Message) -> Result<Model> {
        let mut opsets = read_opsets(message, model::OPSET_IMPORT)?;
        let main_graph = message.read_message(model::GRAPH)?;
        let Some(main_graph) = main_graph.filter(|_| !opsets.is_empty()) else {
            return Err(invalid!(
                "the graph or the operator set is missing, as in a truncated file"
            ));
        };
        let graph = self.decode_graph(&main_graph)?;
        let mut functions = Vec::new();
        for function in message.read_messages(model::FUNCTIONS) {
            functions.push(self.decode_function(&function?)?);
        }
        for training_info in message.read_messages(model::TRAINING_INFO) {
            self.source
                .record_external_files(MessageKind::TrainingInfo, &training_info?, 0)?;
        }
        Ok(Model {
            opset: opsets.remove("").unwrap_or(DEFAULT_OPSET),
            domain_opsets: opsets,
            graph,
            functions,
            source: get_source(message),
            ..Model::default()
        })
    }

    fn decode_function(&mut self, message: &Message) -> Result<Function> {
        let body = GraphDef {
            nodes: self.decode_nodes(message, function::NODE)?,
            inputs: decode_untyped_values(message, function::INPUT)?,
            outputs: decode_untyped_values(message, function::OUTPUT)?,
            values: decode_value_infos(message, function::VALUE_INFO)?,
            ..GraphDef::default()
        };
        Ok(Function {
            name: message.read_string(function::NAME)?,
            domain: read_domain(message, function::DOMAIN)?,
            overload: message.read_string(function::OVERLOAD)?,
            attribute_names: message.read_strings(function::ATTRIBUTE_NAME)?,
            attribute_defaults: self.decode_attributes(message, function::ATTRIBUTE_DEFAULT)?,
            opsets: read_opsets(message, function::OPSET_IMPORT)?,
            body,
            source: get_source(message),
        })
    }

    fn decode_graph(&mut self, message: &Message) -> Result<GraphDef> {
        let mut definition = GraphDef {
            inputs: decode_value_infos(message, graph::INPUT)?,
            outputs: decode_value_infos(message, graph::OUTPUT)?,
            values: decode_value_infos(message, graph::VALUE_INFO)?,
            source: get_source(message),
            ..GraphDef::default()
        };
        for dense in message.read_messages(graph::INITIALIZER) {
            let dense = dense?;
            let name = dense.read_string(tensor::NAME)?;
            self.add_initializer(&mut definition, name, MessageKind::Tensor, &dense)?;
        }
        for sparse in message.read_messages(graph::SPARSE_INITIALIZER) {
            let sparse = sparse?;
            let name = read_sparse_name(&sparse)?;
            self.add_initializer(&mut definition, name, MessageKind::SparseTensor, &sparse)?;
        }
        definition.nodes = self.decode_nodes(message, graph::NODE)?;
        Ok(definition)
    }

    fn add_initializer(
        &mut self,
        definition: &mut GraphDef,
        name: String,
        kind: MessageKind,
        message: &Message,
    ) -> Result<()> {
        let ty = match read_type(kind, message) {
            Ok(ty) => ty,
            Err(error) => {
                self.source.record_external_files(kind, message, 0)?;
                let reason = error.to_string();
                let initializer = UnsupportedInitializer { name, reason };
                definition.unsupported_initializers.push(initializer);
                return Ok(());
            }
        };
        let is_parameter = self.graph_depth == 0
            && kind == MessageKind::Tensor
            && self.source.is_parameter(message, &ty);
        let mut data = None;
        if !is_parameter {
            data = Some(self.decode_data(kind, message, &ty, &name)?);
        }
        definition.initializers.push(Initializer { name, ty, data });
        Ok(())
    }

    /// In a model file, a failure is deferred to the readers of the tensor.
    fn decode_data(
        &mut self,
        kind: MessageKind,
        message: &Message,
        ty: &TensorType,
        name: &str,
    ) -> Result<Tensor> {
        let decoded = match kind {
            MessageKind::SparseTensor => self.source.decode_sparse_tensor(message),
            _ => self.source.decode_tensor(message),
        };
        let error = match decoded {
            Ok(tensor) => return Ok(tensor),
            Err(error) => error,
        };
        if self.source.is_embedded() {
            return Err(error.with_context(format!("tensor {}", quote(name))));
        }
        self.source.record_external_files(kind, message, 0)?;
        Ok(Tensor::from_error(ty, error))
    }

    fn decode_nodes(&mut self, parent: &Message, number: u32) -> Result<Vec<Node>> {
        parent
            .read_messages(number)
            .map(|message| self.decode_node(&message?))
            .collect()
    }

    fn decode_node(&mut self, message: &Message) -> Result<Node> {
        let mut decoded = Node {
            inputs: message.read_strings(node::INPUT)?,
            outputs: message.read_strings(node::OUTPUT)?,
            name: message.read_string(node::NAME)?,
            op_type: message.read_string(node::OP_TYPE)?,
            attributes: self.decode_attributes(message, node::ATTRIBUTE)?,
            domain: read_domain(message, node::DOMAIN)?,
            overload: message.read_string(node::OVERLOAD)?,
            metadata: read_entries(message, node::METADATA)?,
            source: get_source(message),
        };
        if decoded.op_type == "Constant" && decoded.domain.is_empty() {
            // The value is dense now.
            for (name, value) in &mut decoded.attributes {
                if name == "sparse_value" && matches!(value, Attribute::Tensor(_)) {
                    *name = "value".into();
                }
            }
        }
        Ok(decoded)
    }

    fn decode_attributes(
        &mut self,
        parent: &Message,
        number: u32,
    ) -> Result<Vec<(String, Attribute)>> {
        let mut attributes = Vec::new();
        for message in parent.read_messages(number) {
            let message = message?;
            let name = message.read_string(attribute::NAME)?;
            let value = self.decode_attribute(&message, &name)?;
            if matches!(value, Attribute::Other) {
                self.source
                    .record_external_files(MessageKind::Attribute, &message, 0)?;
            }
            attributes.push((name, value));
        }
        Ok(attributes)
    }

    fn decode_attribute(&mut self, message: &Message, name: &str) -> Result<Attribute> {
        let reference = message.read_string(attribute::REFERENCE)?;
        if !reference.is_empty() {
            return Ok(Attribute::Reference(reference));
        }
        let Some(number) = find_value_field(message) else {
            return Ok(Attribute::Other);
        };
        let bits = message.get_number(number).unwrap_or(0);
        Ok(match number {
            attribute::INT => Attribute::Int(bits.cast_signed()),
            attribute::FLOAT => Attribute::Float(decode_float(bits)),
            attribute::STRING => Attribute::Text(message.read_string(number)?),
            attribute::INTS => Attribute::Ints(message.read_integers(number)?),
            attribute::FLOATS => {
                let numbers = message.read_numbers(number, NumberEncoding::Fixed32)?;
                Attribute::Floats(numbers.into_iter().map(decode_float).collect())
            }
            attribute::STRINGS => Attribute::Texts(message.read_strings(number)?),
            attribute::TENSOR | attribute::SPARSE_TENSOR | attribute::GRAPH => {
                match message.read_message(number)? {
                    Some(value) => self.decode_nested_value(number, &value, name)?,
                    None => Attribute::Other,
                }
            }
            _ => Attribute::Other,
        })
    }

    /// Decodes the graph or tensor in the field `number` of the attribute `name`.
    fn decode_nested_value(
        &mut self,
        number: u32,
        value: &Message,
        name: &str,
    ) -> Result<Attribute> {
        let kind = match number {
            attribute::GRAPH => return self.decode_subgraph(value).map(Attribute::Graph),
            attribute::SPARSE_TENSOR => MessageKind::SparseTensor,
            _ => MessageKind::Tensor,
        };
        match read_type(kind, value) {
            Ok(ty) => Ok(Attribute::Tensor(self.decode_data(kind, value, &ty, name)?)),
            Err(_) => Ok(Attribute::Other),
        }
    }

    fn decode_subgraph(&mut self, message: &Message) -> Result<GraphDef> {
        self.graph_depth += 1;
        ensure!(
            self.graph_depth < MAX_GRAPH_DEPTH,
            "graphs are nested more than {MAX_GRAPH_DEPTH} deep"
        );
        let definition = self.decode_graph(message)?;
        self.graph_depth -= 1;
        Ok(definition)
    }
}

fn read_type(kind: MessageKind, message: &Message) -> Result<TensorType> {
    match kind {
        MessageKind::SparseTensor => read_sparse_type(message),
        _ => read_tensor_type(message),
    }
}

/// Returns the number of the field that has an attribute's value. Old models omit the type.
pub(super) fn find_value_field(message: &Message) -> Option<u32> {
    let mut numbers = attribute::VALUE_FIELDS.into_iter();
    match message.get_number(attribute::TYPE).unwrap_or(0) {
        0 => numbers.find(|&number| message.has_field(number)),
        code => numbers.nth(usize::try_from(code - 1).ok()?),
    }
}

fn decode_float(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

fn decode_untyped_values(message: &Message, number: u32) -> Result<Vec<ValueInfo>> {
    let mut values = Vec::new();
    for name in message.read_strings(number)? {
        values.push(ValueInfo {
            name,
            ..ValueInfo::default()
        });
    }
    Ok(values)
}
