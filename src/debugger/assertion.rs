//! Checks an assertion, and describes the result.

use serde::Serialize;

use super::expression::{Expression, Operand, ScalarUse, Scope, is_true};
use crate::base::error::Result;
use crate::base::text;

#[derive(Clone, Serialize)]
pub struct Assertion {
    pub expression: String,
    #[serde(rename = "passed")]
    pub has_passed: bool,
    /// Empty if the assertion has passed.
    pub operands: Vec<Operand>,
}

impl Assertion {
    /// An assertion about a tensor that has no value fails.
    pub(super) fn check(text: &str, scope: Scope) -> Result<Self> {
        let expression = Expression::parse(scope.engine, text)?;
        expression.check_scalar(scope, ScalarUse::Condition)?;
        let value = expression.compute_scalar(scope, ScalarUse::Condition)?;
        let has_passed = value.is_some_and(is_true);
        let operands = if has_passed {
            Vec::new()
        } else {
            expression.list_operands(scope)?
        };
        Ok(Self {
            expression: text.into(),
            has_passed,
            operands,
        })
    }

    pub fn to_text(&self) -> String {
        let verdict = if self.has_passed { "passed" } else { "failed" };
        let expression = text::escape(&self.expression);
        let mut lines = vec![format!("assertion {verdict}: {expression}")];
        lines.extend(self.operands.iter().map(Operand::to_string));
        lines.join("\n  ")
    }
}
