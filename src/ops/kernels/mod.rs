//! The op definitions, one file per family.

pub mod activation;
pub mod arithmetic;
pub mod attention;
pub mod cast;
pub mod center_crop;
pub mod class_loss;
pub mod clip;
pub mod comparison;
pub mod concat;
pub mod constructors;
pub mod control;
pub mod conv;
pub mod determinant;
pub mod dropout;
pub mod einsum;
pub mod einsum_gradient;
pub mod feed_forward;
pub mod fold;
pub mod fused;
pub mod gather;
pub mod generate;
pub mod graphcore;
pub mod identity;
pub mod legacy;
pub mod logic;
pub mod loss;
pub mod math;
pub mod matmul;
pub mod nonzero;
pub mod norm;
pub mod optimizer;
pub mod optional;
pub mod pad;
pub mod pool;
pub mod quantization;
pub mod rectifier;
pub mod recurrent;
pub mod reduce;
pub mod repeat;
pub mod reshape;
pub mod resize;
pub mod reverse_sequence;
pub mod sampling;
pub mod scatter;
pub mod scatter_gradients;
pub mod selection;
pub mod sequence;
pub mod signal;
pub mod slice;
pub mod softmax;
pub mod suppression;
pub mod transpose;
pub mod triangle;
pub mod trigonometry;
pub mod unique;
pub mod variadic;
pub mod window_attributes;

use super::definition::OpDefinition;

/// Every family of ops. A new file needs an entry here.
pub const FAMILIES: &[&[OpDefinition]] = &[
    activation::DEFINITIONS,
    arithmetic::DEFINITIONS,
    attention::cache::DEFINITIONS,
    attention::linear::DEFINITIONS,
    attention::rotary::DEFINITIONS,
    attention::scaled_dot_product::DEFINITIONS,
    cast::DEFINITIONS,
    center_crop::DEFINITIONS,
    class_loss::DEFINITIONS,
    clip::DEFINITIONS,
    comparison::DEFINITIONS,
    concat::DEFINITIONS,
    control::if_op::DEFINITIONS,
    control::loop_op::DEFINITIONS,
    control::scan_op::DEFINITIONS,
    control::sequence_map::DEFINITIONS,
    conv::DEFINITIONS,
    determinant::DEFINITIONS,
    dropout::DEFINITIONS,
    einsum::DEFINITIONS,
    feed_forward::DEFINITIONS,
    fold::DEFINITIONS,
    fused::activation::DEFINITIONS,
    fused::attention::DEFINITIONS,
    fused::normalization::DEFINITIONS,
    fused::product::DEFINITIONS,
    gather::DEFINITIONS,
    generate::DEFINITIONS,
    identity::DEFINITIONS,
    logic::DEFINITIONS,
    loss::DEFINITIONS,
    math::DEFINITIONS,
    matmul::DEFINITIONS,
    nonzero::DEFINITIONS,
    norm::channel::DEFINITIONS,
    norm::layer::DEFINITIONS,
    norm::magnitude::DEFINITIONS,
    optimizer::DEFINITIONS,
    optional::DEFINITIONS,
    pad::DEFINITIONS,
    pool::average::DEFINITIONS,
    pool::max::DEFINITIONS,
    quantization::bit_packing::DEFINITIONS,
    quantization::linear::DEFINITIONS,
    quantization::packed_weights::DEFINITIONS,
    quantization::products::DEFINITIONS,
    quantization::wrappers::DEFINITIONS,
    rectifier::DEFINITIONS,
    recurrent::DEFINITIONS,
    reduce::cumulative::DEFINITIONS,
    reduce::global_pool::DEFINITIONS,
    reduce::ranking::DEFINITIONS,
    reduce::reductions::DEFINITIONS,
    repeat::DEFINITIONS,
    reshape::DEFINITIONS,
    resize::DEFINITIONS,
    reverse_sequence::DEFINITIONS,
    sampling::affine_grid::DEFINITIONS,
    sampling::deform_conv::DEFINITIONS,
    sampling::grid_sample::DEFINITIONS,
    sampling::roi_align::DEFINITIONS,
    scatter::DEFINITIONS,
    sequence::DEFINITIONS,
    signal::fourier::DEFINITIONS,
    signal::mel::DEFINITIONS,
    signal::windows::DEFINITIONS,
    slice::DEFINITIONS,
    softmax::DEFINITIONS,
    suppression::DEFINITIONS,
    transpose::DEFINITIONS,
    triangle::DEFINITIONS,
    trigonometry::DEFINITIONS,
    unique::DEFINITIONS,
    variadic::DEFINITIONS,
    // These follow their ONNX namesakes, for searches by op type alone.
    graphcore::all_reduce::DEFINITIONS,
    graphcore::dynamic_slice::DEFINITIONS,
    graphcore::elementwise::DEFINITIONS,
    graphcore::group_norm::DEFINITIONS,
    graphcore::init::DEFINITIONS,
    graphcore::layout::DEFINITIONS,
    graphcore::print::DEFINITIONS,
    graphcore::scatter_reduce::DEFINITIONS,
    graphcore::variable_update::DEFINITIONS,
];
