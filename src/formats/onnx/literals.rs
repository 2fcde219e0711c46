//! Copies fields of a message, for exact comparison.

use crate::base::error::Result;
use crate::formats::protobuf::{Message, NumberEncoding};
use crate::ir::diff::structure::Literal;

/// Copies the singular numbers and byte strings whose number `is_included` accepts.
pub fn read_literals(message: &Message, is_included: impl Fn(u32) -> bool) -> Result<Vec<Literal>> {
    let mut literals = Vec::new();
    for number in message.list_field_numbers() {
        if !is_included(number) {
            continue;
        }
        let field = number.into();
        if let Some(value) = message.get_number(number) {
            literals.push(Literal::Number { field, value });
        }
        for value in message.read_byte_strings(number) {
            let value = value?;
            literals.push(Literal::Bytes { field, value });
        }
    }
    Ok(literals)
}

/// Copies a repeated numeric field. The result does not depend on whether it is packed.
pub fn read_number_literals(
    message: &Message,
    number: u32,
    encoding: NumberEncoding,
) -> Result<Vec<Literal>> {
    let field = number.into();
    let values = message.read_numbers(number, encoding)?.into_iter();
    Ok(values
        .map(|value| Literal::Number { field, value })
        .collect())
}
