//! Encodes small ONNX models, in which every input and output is F32 [2].

#[derive(Clone, Debug)]
pub enum Attribute {
    Int(i64),
    Float(f32),
    Ints(Vec<i64>),
    Graph(Graph),
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub op_type: String,
    pub inputs: Vec<String>,
    pub output: String,
    pub attributes: Vec<(&'static str, Attribute)>,
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub weights: Vec<(String, Vec<f32>)>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

impl Node {
    /// Parses `OUTPUT TYPE INPUT…`. The node has the name of its output.
    pub fn parse(text: &str) -> Self {
        let words: Vec<String> = text.split_whitespace().map(String::from).collect();
        Self {
            name: words[0].clone(),
            output: words[0].clone(),
            op_type: words[1].clone(),
            inputs: words[2..].to_vec(),
            attributes: Vec::new(),
        }
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for input in &self.inputs {
            bytes.extend(encode_bytes(1, input));
        }
        bytes.extend(encode_bytes(2, &self.output));
        bytes.extend(encode_bytes(3, &self.name));
        bytes.extend(encode_bytes(4, &self.op_type));
        for (name, value) in &self.attributes {
            bytes.extend(encode_bytes(
                5,
                [encode_bytes(1, name), value.encode()].concat(),
            ));
        }
        bytes
    }
}

impl Attribute {
    fn encode(&self) -> Vec<u8> {
        const FLOAT_TAG: u8 = 2 << 3 | 5;
        let (type_code, value) = match self {
            Self::Float(value) => (1, [&[FLOAT_TAG][..], &value.to_le_bytes()].concat()),
            Self::Int(value) => (2, encode_integer(3, *value)),
            Self::Graph(graph) => (5, encode_bytes(6, graph.encode())),
            Self::Ints(values) => {
                let fields = values.iter().flat_map(|&value| encode_integer(8, value));
                (7, fields.collect())
            }
        };
        [value, encode_integer(20, type_code)].concat()
    }
}

impl Graph {
    /// Parses nodes that are separated by `;`. The input is `x`, and the last node is the output.
    pub fn parse(text: &str) -> Self {
        let nodes: Vec<Node> = text.split(';').map(Node::parse).collect();
        Self {
            inputs: vec!["x".into()],
            outputs: vec![nodes.last().unwrap().output.clone()],
            weights: Vec::new(),
            nodes,
        }
    }

    /// Parses a subgraph without inputs.
    pub fn parse_branch(text: &str) -> Attribute {
        Attribute::Graph(Self {
            inputs: Vec::new(),
            ..Self::parse(text)
        })
    }

    pub fn with_weight(mut self, name: &str, values: &[f32]) -> Self {
        self.weights.push((name.into(), values.to_vec()));
        self
    }

    pub fn with_attribute(mut self, op_name: &str, name: &'static str, value: Attribute) -> Self {
        let node = self.nodes.iter_mut().find(|node| node.name == op_name);
        node.unwrap().attributes.push((name, value));
        self
    }

    /// Encodes a model of opset 17.
    pub fn encode_model(&self) -> Vec<u8> {
        let opset = encode_bytes(8, encode_integer(2, 17));
        [encode_integer(1, 8), encode_bytes(7, self.encode()), opset].concat()
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for node in &self.nodes {
            bytes.extend(encode_bytes(1, node.encode()));
        }
        for (name, values) in &self.weights {
            let data: Vec<u8> = values
                .iter()
                .flat_map(|value| value.to_le_bytes())
                .collect();
            let fields = [
                encode_integer(1, values.len() as i64),
                encode_integer(2, 1),
                encode_bytes(8, name),
                encode_bytes(9, data),
            ];
            bytes.extend(encode_bytes(5, fields.concat()));
        }
        let shape = encode_bytes(2, encode_bytes(1, encode_integer(1, 2)));
        let value_type = encode_bytes(2, encode_bytes(1, [encode_integer(1, 1), shape].concat()));
        for (field, names) in [(11, &self.inputs), (12, &self.outputs)] {
            for name in names {
                bytes.extend(encode_bytes(
                    field,
                    [encode_bytes(1, name), value_type.clone()].concat(),
                ));
            }
        }
        bytes
    }
}

fn encode_varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn encode_integer(field: u64, value: i64) -> Vec<u8> {
    [encode_varint(field << 3), encode_varint(value as u64)].concat()
}

fn encode_bytes(field: u64, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    let length = encode_varint(payload.len() as u64);
    [&encode_varint(field << 3 | 2), &length, payload].concat()
}
