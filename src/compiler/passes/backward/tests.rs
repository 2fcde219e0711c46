//! Checks every gradient rule against finite differences, and the naming, placement and errors of
//! the backward pass.

use std::collections::HashSet;
use std::str::FromStr;

use rand_mt::Mt;

use super::pass::append_backward_pass;
use crate::base::ids::TensorId;
use crate::base::ids::{OpId, StageId};
use crate::compiler::passes::context::WeightGradient;
use crate::ir::copy::Ipu;
use crate::ir::graph::Graph;
use crate::ir::model::{Attribute, GraphDef, Initializer, Node};
use crate::ir::op::OpKind;
use crate::ops::definition::OpDefinition;
use crate::ops::domain::{Domain, NEWEST_OPSET};
use crate::ops::primitives::convert::convert_dtype;
use crate::ops::registry::list_definitions;
use crate::ops::{ExecutionContext, ExecutionPlan, Registry, Retention};
use crate::tensor::{Array, Dtype, Element, Shape, TensorType, dispatch_dtype};

/// The number of random cases for each op on each line of `cases.txt`.
const SAMPLE_COUNT: usize = 24;

fn create_array(dtype: Dtype, shape: Shape, values: impl Iterator<Item = f64>) -> Array {
    let values = values.take(shape.len());
    let ty = TensorType::new(dtype, shape);
    dispatch_dtype!(dtype, T => Array::new(ty, values.map(T::from_f64).collect()))
}

/// Yields uniform values in `-1..1`.
fn generate_noise(random: &mut Mt) -> impl Iterator<Item = f64> {
    std::iter::repeat_with(|| f64::from(random.next_u32()) / f64::from(1u32 << 31) - 1.0)
}

fn create_node(op_type: &str, inputs: &[&str], output: &str) -> Node {
    let inputs = inputs.iter().map(ToString::to_string).collect();
    Node {
        op_type: op_type.into(),
        inputs,
        outputs: vec![output.into()],
        ..Node::default()
    }
}

fn create_initializer(name: &str, value: &Array) -> Initializer {
    Initializer {
        name: name.into(),
        ty: value.ty.clone(),
        data: Some(value.to_tensor()),
    }
}

fn create_graph(nodes: Vec<Node>, initializers: Vec<Initializer>, opset: i64) -> Graph {
    let mut graph = Graph::new(
        &GraphDef {
            nodes,
            initializers,
            ..GraphDef::default()
        },
        opset,
    )
    .unwrap();
    crate::ops::infer_and_expand(&mut graph).unwrap();
    graph
}

/// Returns a slot for each tensor, which is filled if the tensor has a stored value.
fn load_initial_values(graph: &Graph) -> Vec<Option<Array>> {
    graph
        .tensors
        .iter()
        .map(|tensor| Some(tensor.get_stored_data()?.load_array().unwrap()))
        .collect()
}

/// Runs ops, starting from `values`, until `target` is computed.
fn evaluate_from(graph: &Graph, target: TensorId, values: Vec<Option<Array>>) -> Array {
    let mut values = crate::base::ids::IdVec::from(values);
    let plan = ExecutionPlan::new(graph, Retention::All, &Registry);
    for op_id in graph.ops.keys() {
        if values[target].is_some() {
            break;
        }
        plan.execute_step(graph, op_id, &mut values, &ExecutionContext::default())
            .unwrap();
    }
    values[target].take().unwrap()
}

fn evaluate_tensor(graph: &Graph, target: TensorId) -> Array {
    evaluate_from(graph, target, load_initial_values(graph))
}

fn parse_numbers<T: FromStr>(text: &str) -> Vec<T> {
    text.split(['[', ']', '(', ')', ',', 'x', '+'])
        .filter_map(|word| word.parse().ok())
        .collect()
}

fn parse_attribute(text: &str) -> Attribute {
    if let Ok(value) = text.parse() {
        Attribute::Int(value)
    } else if let Ok(value) = text.parse() {
        Attribute::Float(value)
    } else if text.starts_with('[') {
        Attribute::Ints(parse_numbers(text))
    } else {
        Attribute::Text(text.into())
    }
}

/// Parses `[integers]` or `(floats)`, with an optional `:shape`.
fn parse_literal(text: &str, float_dtype: Dtype) -> Array {
    let (list, shape) = text.split_once(':').unwrap_or((text, ""));
    let values: Vec<f64> = parse_numbers(list);
    let dims = if shape.is_empty() {
        vec![values.len()]
    } else {
        parse_numbers(shape)
    };
    let dtype = if text.starts_with('[') {
        Dtype::S64
    } else {
        float_dtype
    };
    create_array(dtype, Shape::new_unchecked(&dims), values.into_iter())
}

/// Generates random values of the shape in `text`, which are positive after a leading `+`.
fn generate_input(text: &str, dtype: Dtype, random: &mut Mt) -> Array {
    let is_positive = text.starts_with('+');
    let values = generate_noise(random).map(|x| if is_positive { x + 1.5 } else { 4.0 * x });
    create_array(dtype, Shape::new_unchecked(&parse_numbers(text)), values)
}

/// Replaces each `{a|b}` in `template` with one of its alternatives.
fn sample_template(template: &str, random: &mut Mt) -> String {
    let mut text = String::new();
    for part in template.split(['{', '}']) {
        let alternatives: Vec<&str> = part.split('|').collect();
        text.push_str(alternatives[random.next_u32() as usize % alternatives.len()]);
    }
    text
}

/// Returns the name of an op in `cases.txt`.
fn format_case_name(definition: &OpDefinition) -> String {
    match definition.domain {
        Domain::Graphcore => format!("PopART.{}", definition.op_type),
        _ => definition.op_type.into(),
    }
}

/// One op with the output `y`, and its inputs, in the syntax of `cases.txt`.
struct Case {
    node: Node,
    opset: i64,
    initializers: Vec<Initializer>,
    weights: Vec<TensorId>,
}

impl Case {
    fn parse(op_type: &str, text: &str, dtype: Dtype, random: &mut Mt) -> Self {
        let definition = list_definitions()
            .find(|definition| format_case_name(definition) == op_type)
            .unwrap();
        let domain = definition.domain.name().into();
        let mut case = Self {
            node: Node {
                domain,
                ..create_node(definition.op_type, &[], "y")
            },
            opset: NEWEST_OPSET,
            initializers: Vec::new(),
            weights: Vec::new(),
        };
        let (options, inputs) = text.split_once(": ").unwrap();
        for option in options.split_whitespace() {
            case.parse_option(option);
        }
        for input in inputs.split_whitespace() {
            case.parse_input(input, dtype, random);
        }
        case
    }

    fn parse_option(&mut self, option: &str) {
        if let Some(opset) = option.strip_prefix('@') {
            self.opset = opset.parse().unwrap();
        } else if let Some(output_count) = option.strip_prefix('>') {
            // `y` becomes the second output.
            self.node.outputs.insert(0, "unused0".into());
            for index in 2..output_count.parse::<usize>().unwrap() {
                self.node.outputs.push(format!("unused{index}"));
            }
        } else {
            let (name, value) = option.split_once('=').unwrap();
            self.node
                .attributes
                .push((name.into(), parse_attribute(value)));
        }
    }

    fn parse_input(&mut self, text: &str, dtype: Dtype, random: &mut Mt) {
        if text == "_" {
            self.node.inputs.push(String::new());
            return;
        }
        let tensor_id = TensorId::new(self.initializers.len());
        let value = if let Some(mask) = text.strip_prefix('?') {
            convert_dtype(&parse_literal(mask, dtype), Dtype::Bool)
        } else if let Some(literal) = text.strip_prefix('~') {
            self.weights.push(tensor_id);
            parse_literal(literal, dtype)
        } else if text.starts_with(['[', '(']) {
            parse_literal(text, dtype)
        } else {
            self.weights.push(tensor_id);
            generate_input(text, dtype, random)
        };
        let name = format!("x{tensor_id}");
        self.initializers.push(create_initializer(&name, &value));
        self.node.inputs.push(name);
    }

    /// Creates a graph whose tensor `loss` is a randomly weighted sum of the elements of `y`.
    fn create_loss_graph(&self, label: &str, random: &mut Mt) -> Graph {
        let mut initializers = self.initializers.clone();
        let op_graph = create_graph(vec![self.node.clone()], initializers.clone(), self.opset);
        let error = &op_graph.ops[OpId::new(0)].prepare_error;
        assert!(error.is_none(), "{label}: {error:?}");
        let output_type = op_graph[op_graph.find_tensor("y").unwrap()]
            .ty
            .clone()
            .unwrap();
        let factors = create_array(output_type.dtype, output_type.shape, generate_noise(random));
        initializers.push(create_initializer("factors", &factors));
        let nodes = vec![
            self.node.clone(),
            create_node("Mul", &["y", "factors"], "terms"),
            create_node("ReduceSum", &["terms"], "loss"),
        ];
        create_graph(nodes, initializers, self.opset)
    }
}

/// The parameters of a comparison with central differences.
struct Precision {
    dtype: Dtype,
    step: f64,
    tolerance: f64,
}

fn select_precision(op_type: &str) -> Precision {
    match op_type {
        // Convolutions support only F32, but are linear in each input, so a long step is exact.
        "Conv" | "ConvTranspose" => Precision {
            dtype: Dtype::F32,
            step: 8.0,
            tolerance: 1e-3,
        },
        "Cast" => Precision {
            dtype: Dtype::F64,
            step: 8.0,
            tolerance: 1e-5,
        },
        _ => Precision {
            dtype: Dtype::F64,
            step: 1e-7,
            tolerance: 1e-4,
        },
    }
}

/// Evaluates the loss with `distance * direction` added to `weight`.
fn evaluate_perturbed_loss(
    graph: &Graph,
    weight: TensorId,
    direction: &[f64],
    distance: f64,
) -> f64 {
    let mut values = load_initial_values(graph);
    let original = values[weight.index()].take().unwrap();
    let perturbed = original
        .to_f64()
        .into_iter()
        .zip(direction)
        .map(|(x, dx)| x + distance * dx);
    values[weight.index()] = Some(create_array(
        original.ty.dtype,
        original.ty.shape.clone(),
        perturbed,
    ));
    evaluate_from(graph, graph.find_tensor("loss").unwrap(), values).to_f64()[0]
}

/// Compares the loss's derivative along a random direction, for each weight of the case in `text`.
fn assert_gradients_match(op_type: &str, text: &str, random: &mut Mt) {
    let label = format!("{op_type} {text}");
    let Precision {
        dtype,
        step,
        tolerance,
    } = select_precision(op_type);
    let case = Case::parse(op_type, text, dtype, random);
    let mut graph = case.create_loss_graph(&label, random);
    let loss = graph.find_tensor("loss").unwrap();
    let gradients = append_backward_pass(&mut graph, loss, &case.weights).expect(&label);
    for weight in case.weights {
        let weight_type = graph[weight].ty.clone().unwrap();
        let gradient = match gradients.iter().find(|pair| pair.weight == weight) {
            Some(pair) => evaluate_tensor(&graph, pair.gradient),
            None => Array::from_constant(weight_type.clone(), 0.0),
        };
        assert_eq!(gradient.ty, weight_type, "{label}");

        let direction: Vec<f64> = generate_noise(random)
            .take(weight_type.shape.len())
            .collect();
        let actual: f64 = gradient
            .to_f64()
            .iter()
            .zip(&direction)
            .map(|(g, dx)| g * dx)
            .sum();
        let loss_after = evaluate_perturbed_loss(&graph, weight, &direction, step);
        let loss_before = evaluate_perturbed_loss(&graph, weight, &direction, -step);
        let expected = (loss_after - loss_before) / (2.0 * step);
        assert!(
            (actual - expected).abs() <= tolerance * expected.abs().max(1.0),
            "{label}: the derivative for {} is {actual}, expected {expected}",
            graph[weight].name
        );
    }
}

#[test]
fn gradient_rules_match_finite_differences() {
    let mut random = Mt::new(1);
    let mut untested_ops: HashSet<String> = list_definitions()
        .filter(|definition| {
            definition
                .gradient
                .as_ref()
                .is_some_and(|rule| !rule.inputs.is_empty())
        })
        .map(format_case_name)
        .collect();
    for line in include_str!("cases.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
    {
        let op_types: Vec<&str> = line
            .split(' ')
            .take_while(|word| word.starts_with(char::is_uppercase))
            .collect();
        let template = &line[op_types.join(" ").len()..];
        for op_type in op_types.repeat(SAMPLE_COUNT) {
            let text = sample_template(template, &mut random);
            assert_gradients_match(op_type, &text, &mut random);
            untested_ops.remove(op_type);
        }
    }
    assert!(
        untested_ops.is_empty(),
        "cases.txt has no case for {untested_ops:?}"
    );
}

/// The initializers `w` and `other` of [`create_graph_with_weights`].
const WEIGHTS: [TensorId; 2] = [TensorId::new(0), TensorId::new(1)];

fn create_graph_with_weights(nodes: Vec<Node>) -> Graph {
    let value = Array::from_f32(&[2], vec![3.0, 0.0]).unwrap();
    let initializers = vec![
        create_initializer("w", &value),
        create_initializer("other", &value),
    ];
    create_graph(nodes, initializers, NEWEST_OPSET)
}

#[test]
fn gradients_are_summed_named_and_placed_with_their_forward_ops() {
    let mut graph = create_graph_with_weights(vec![
        create_node("Mul", &["w", "w"], "square"),
        create_node("Add", &["square", "w"], "terms"),
        create_node("ReduceSum", &["terms"], "loss"),
    ]);
    for (index, op) in graph.ops.iter_mut().enumerate() {
        op.ipu = Ipu(index as _);
        op.stage = StageId::new(index);
    }
    let loss = graph.find_tensor("loss").unwrap();
    let gradients = append_backward_pass(&mut graph, loss, &WEIGHTS).unwrap();
    let gradient = graph.find_tensor("Gradient___w").unwrap();
    assert_eq!(
        gradients,
        [WeightGradient {
            weight: WEIGHTS[0],
            gradient
        }]
    );
    assert_eq!(evaluate_tensor(&graph, gradient).to_f64(), [7.0, 1.0]);
    for (name, stage) in [
        ("Gradient___terms", 2),
        ("Gradient___square", 1),
        ("Gradient___w", 0),
    ] {
        let tensor_id = graph.find_tensor(name).unwrap();
        let producer = &graph.ops[graph.analyze_liveness().get_producer(tensor_id).unwrap()];
        assert_eq!(producer.kind, OpKind::Gradient, "{name}");
        assert_eq!(producer.ipu, Ipu(stage), "{name}");
        assert_eq!(producer.stage.index(), stage, "{name}");
    }
}

#[test]
fn reduce_prod_has_a_gradient_for_a_zero_factor() {
    let mut graph = create_graph_with_weights(vec![create_node("ReduceProd", &["w"], "loss")]);
    let loss = graph.find_tensor("loss").unwrap();
    append_backward_pass(&mut graph, loss, &WEIGHTS).unwrap();
    let gradient = graph.find_tensor("Gradient___w").unwrap();
    assert_eq!(evaluate_tensor(&graph, gradient).to_f64(), [0.0, 3.0]);
}

#[test]
fn error_lists_exactly_the_nondifferentiable_ops_on_the_path() {
    let mut graph = create_graph_with_weights(vec![
        create_node("Hardmax", &["w"], "a"),
        create_node("Acos", &["other"], "b"),
        create_node("Add", &["a", "b"], "sum"),
        create_node("Asin", &["sum"], "loss"),
    ]);
    let loss = graph.find_tensor("loss").unwrap();
    let error = append_backward_pass(&mut graph, loss, &WEIGHTS[..1]).unwrap_err();
    assert_eq!(error.kind(), crate::ErrorKind::Unsupported);
    let message = error.to_string();
    assert!(message.contains("Hardmax"), "{message}");
    assert!(message.contains("Asin"), "{message}");
    assert!(!message.contains("Acos"), "{message}");
}

#[test]
fn detach_passes_no_gradient() {
    let detach = Node {
        domain: Domain::Graphcore.name().into(),
        ..create_node("Detach", &["w"], "detached")
    };
    let mut graph = create_graph_with_weights(vec![
        detach,
        create_node("Mul", &["w", "detached"], "terms"),
        create_node("ReduceSum", &["terms"], "loss"),
    ]);
    let loss = graph.find_tensor("loss").unwrap();
    append_backward_pass(&mut graph, loss, &WEIGHTS).unwrap();
    let gradient = graph.find_tensor("Gradient___w").unwrap();
    assert_eq!(evaluate_tensor(&graph, gradient).to_f64(), [3.0, 0.0]);
}
