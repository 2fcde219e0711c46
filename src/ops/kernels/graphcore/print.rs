//! PrintTensor, which returns its input, and adds it to the printouts of the running step.

use crate::base::error::Result;
use crate::ir::model::Attribute;
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::flops::count_no_flops;
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::Kernel;
use crate::ops::printout::{PRINT_OP_TYPE, Printout};

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new(PRINT_OP_TYPE, OpCategory::Elementwise, prepare_print)
            .in_domain(Domain::Graphcore)
            .with_flop_rule(count_no_flops)
            .with_gradient(0..1, differentiate_print),
    ];

/// Without a `title`, it is the name of the input.
fn read_title(context: &OpContext) -> Result<String> {
    let title = context.get_string("title")?.filter(|text| !text.is_empty());
    let input_name = context.node.inputs.first().map_or("", String::as_str);
    Ok(title.unwrap_or(input_name).into())
}

fn prepare_print(context: &OpContext) -> Result<Kernel> {
    let title = read_title(context)?;
    let ty = context.get_input_type(0)?;
    Ok(Kernel::new(ty.clone(), move |args| {
        args.context.record_printout(Printout {
            title: title.clone(),
            value: args[0].clone(),
        });
        Ok(args[0].clone())
    }))
}

fn differentiate_print<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let mut gradient = context.get_output_gradient();
    if context.forward.get_bool_or("print_gradient", true)? {
        let title = format!("{}_gradient", read_title(&context.forward)?);
        let attributes = [("title", Attribute::Text(title))];
        let arena = context.arena;
        gradient = arena.add_domain_op(Domain::Graphcore, PRINT_OP_TYPE, &[gradient], &attributes);
    }
    Ok(vec![gradient])
}
