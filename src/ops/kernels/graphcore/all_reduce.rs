//! ReplicatedAllReduce, which gives each replica a reduction over the replicas of its group.
//!
//! The kernel computes one replica's term, which is also the result for a group of one. The engine
//! then combines the terms with [`ReplicaReduction::combine_terms`].

use crate::base::error::{Result, ensure, invalid};
use crate::base::ids::ReplicaId;
use crate::ir::model::{Attribute, Node};
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::gradient::rules::Factor;
use crate::ops::kernel::Kernel;
use crate::ops::primitives::broadcast::map_array;
use crate::ops::primitives::number::Number;
use crate::ops::primitives::reduction::get_accumulation_dtype;
use crate::tensor::{Array, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new(OP_TYPE, OpCategory::Collective, prepare_all_reduce)
            .in_domain(Domain::Graphcore)
            .with_validation(|context| ReplicaReduction::new(context.node).map(drop))
            .with_gradient(0..1, differentiate_all_reduce),
    ];

const OP_TYPE: &str = "ReplicatedAllReduce";
const OPERATOR_ATTRIBUTE: &str = "__collectiveOperator";
const GROUP_ATTRIBUTE: &str = "__collectiveCommGroup";

/// The discriminants are PopART's codes.
#[derive(Clone, Copy, PartialEq)]
enum Operator {
    Add,
    Mean,
    Mul,
    Min,
    Max,
    And,
    Or,
    SquareAdd,
    Local,
}

impl Operator {
    const ALL: [Self; 9] = [
        Self::Add,
        Self::Mean,
        Self::Mul,
        Self::Min,
        Self::Max,
        Self::And,
        Self::Or,
        Self::SquareAdd,
        Self::Local,
    ];

    fn from_node(node: &Node) -> Result<Self> {
        let operator = match node.find_attribute(OPERATOR_ATTRIBUTE) {
            None => Some(Self::Add),
            Some(&Attribute::Int(code)) => Self::ALL.into_iter().find(|&item| item as i64 == code),
            Some(_) => None,
        };
        operator.ok_or_else(|| invalid!("{OPERATOR_ATTRIBUTE} must be an integer from 0 to 8"))
    }

    fn compute_term<T: Number>(self, input: &Array) -> Array {
        match self {
            Self::SquareAdd => map_array(input, |value: T| value.mul(value)),
            Self::And | Self::Or => {
                map_array(input, |value: T| T::from_i64((value != T::ZERO).into()))
            }
            _ => input.clone(),
        }
    }

    /// `terms` has at least one array, and all have one type.
    fn reduce_terms<T: Number>(self, terms: &[&Array]) -> Array {
        let combine: fn(T, T) -> T = match self {
            Self::Mul => T::mul,
            Self::Min | Self::And => T::min_or_nan,
            Self::Max | Self::Or => T::max_or_nan,
            Self::Add | Self::Mean | Self::SquareAdd | Self::Local => T::add,
        };
        let mut totals = terms[0].values::<T>().to_vec();
        for term in &terms[1..] {
            for (total, &value) in totals.iter_mut().zip(term.values::<T>()) {
                *total = combine(*total, value);
            }
        }
        if self == Self::Mean {
            for total in &mut totals {
                *total = total.div(T::from_i64(terms.len() as i64));
            }
        }
        Array::new(terms[0].ty.clone(), totals)
    }
}

/// How the replicas form groups. A variant's value is the number of replicas in one group.
#[derive(Clone, Copy)]
enum Grouping {
    All,
    Consecutive(usize),
    /// The replicas of a group are as far apart as there are groups.
    Orthogonal(usize),
}

impl Grouping {
    fn from_node(node: &Node) -> Result<Self> {
        let values: &[i64] = match node.find_attribute(GROUP_ATTRIBUTE) {
            None => return Ok(Self::All),
            Some(Attribute::Ints(values)) => values,
            Some(_) => &[],
        };
        match *values {
            [0, _] => Ok(Self::All),
            [1, size] if size > 0 => Ok(Self::Consecutive(size as usize)),
            [2, size] if size > 0 => Ok(Self::Orthogonal(size as usize)),
            [3, _] => Ok(Self::Consecutive(1)),
            _ => Err(invalid!(
                "{GROUP_ATTRIBUTE} must be a type from 0 to 3, and a size, which for the types \
                 1 and 2 is positive"
            )),
        }
    }
}

/// The attributes of a ReplicatedAllReduce.
pub struct ReplicaReduction {
    operator: Operator,
    grouping: Grouping,
}

impl ReplicaReduction {
    fn new(node: &Node) -> Result<Self> {
        let operator = Operator::from_node(node)?;
        let mut grouping = Grouping::from_node(node)?;
        if operator == Operator::Local {
            grouping = Grouping::Consecutive(1);
        }
        Ok(Self { operator, grouping })
    }

    /// Returns `None` unless `node` is a valid ReplicatedAllReduce.
    pub fn from_node(node: &Node) -> Option<Self> {
        if node.op_type != OP_TYPE || node.domain != Domain::Graphcore.name() {
            return None;
        }
        Self::new(node).ok()
    }

    /// Fails if the groups do not partition `replica_count` replicas.
    pub fn get_group_size(&self, replica_count: usize) -> Result<usize> {
        let size = match self.grouping {
            Grouping::All => replica_count,
            Grouping::Consecutive(size) | Grouping::Orthogonal(size) => size,
        };
        ensure!(
            replica_count.is_multiple_of(size),
            "the replica count {replica_count} is not a multiple of the group size {size} in \
             {GROUP_ATTRIBUTE}"
        );
        Ok(size)
    }

    /// Returns each replica's result from each replica's term. `round` rounds a group's result to
    /// its dtype, and is also given the first replica of the group.
    pub fn combine_terms(
        &self,
        terms: &[&Array],
        mut round: impl FnMut(Array, ReplicaId) -> Array,
    ) -> Result<Vec<Array>> {
        let group_size = self.get_group_size(terms.len())?;
        let group_count = terms.len() / group_size;
        let find_group = |replica_index: usize| match self.grouping {
            Grouping::Orthogonal(_) => replica_index % group_count,
            Grouping::All | Grouping::Consecutive(_) => replica_index / group_size,
        };
        let mut groups = vec![Vec::new(); group_count];
        for (replica_index, &term) in terms.iter().enumerate() {
            ensure!(
                term.ty == terms[0].ty,
                "the input is {} on replica 0, and {} on replica {replica_index}",
                terms[0].ty,
                term.ty
            );
            groups[find_group(replica_index)].push(term);
        }
        let mut results = Vec::new();
        for (group_index, group) in groups.into_iter().enumerate() {
            let first_replica = match self.grouping {
                Grouping::Orthogonal(_) => group_index,
                Grouping::All | Grouping::Consecutive(_) => group_index * group_size,
            };
            let dtype = group[0].ty.dtype;
            let result = dispatch_dtype!(dtype, T => self.operator.reduce_terms::<T>(&group));
            results.push(round(result, ReplicaId::new(first_replica)));
        }
        let group_indices = (0..terms.len()).map(find_group);
        Ok(group_indices.map(|index| results[index].clone()).collect())
    }
}

fn prepare_all_reduce(context: &OpContext) -> Result<Kernel> {
    let operator = Operator::from_node(context.node)?;
    let ty = context.get_input_type(0)?;
    let dtype = ty.dtype;
    let kernel = Kernel::new(ty.clone(), move |args| {
        Ok(dispatch_dtype!(dtype, T => operator.compute_term::<T>(&args[0])))
    });
    Ok(kernel.without_folding())
}

/// The gradient is that of the sum of all replicas' losses.
fn differentiate_all_reduce<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let node = context.forward.node;
    let reduce = |value: Expr<'a>, operator: Operator| {
        let mut attributes = vec![(OPERATOR_ATTRIBUTE, Attribute::Int(operator as i64))];
        let group = node.find_attribute(GROUP_ATTRIBUTE);
        attributes.extend(group.map(|group| (GROUP_ATTRIBUTE, group.clone())));
        let arena = context.arena;
        arena.add_domain_op(Domain::Graphcore, OP_TYPE, &[value], &attributes)
    };
    let input = context.get_input(0);
    let input_type = context.forward.get_input_type(0)?;
    let dtype = get_accumulation_dtype(input_type.dtype);
    let gradient = context.get_output_gradient();
    let total_gradient = reduce(gradient, Operator::Add);
    let input_gradient = match Operator::from_node(node)? {
        Operator::Add => total_gradient,
        Operator::Mean => reduce(gradient, Operator::Mean),
        Operator::Local => gradient,
        Operator::SquareAdd => total_gradient * input * 2.0,
        Operator::And | Operator::Or => context.arena.add_zeros(input_type),
        Operator::Min | Operator::Max => {
            let is_selected = input.apply_binary("Equal", context.get_output());
            let tie_count = reduce(is_selected.cast(dtype), Operator::Add);
            is_selected.select(total_gradient.cast(dtype) / tie_count, 0.0)
        }
        Operator::Mul => {
            let factor = Factor::new(input, dtype);
            let product = reduce(factor.nonzero_value, Operator::Mul);
            let zero_count = reduce(factor.zero_count, Operator::Add);
            total_gradient.cast(dtype) * factor.remove_from(product, zero_count)
        }
    };
    Ok(vec![input_gradient])
}
