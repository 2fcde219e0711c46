//! Formats training options as the flags that select them.

use serde_json::{Map, Value};

use crate::base::text;
use crate::compiler::options::Training;

/// Goes through JSON text, in which an `f32` has its shortest digits.
fn to_fields(training: &Training) -> Map<String, Value> {
    let json = text::to_json(training);
    serde_json::from_str(&json).unwrap_or_default()
}

fn format_scalar(value: &Value) -> String {
    match value {
        Value::String(string) => text::quote_for_shell(string).to_string(),
        _ => value.to_string(),
    }
}

/// Returns `--train`, and a flag for each option that differs from its default. A flag is named
/// after its key, so that a new option needs no entry here.
pub fn list_training_flags(training: &Training) -> Vec<String> {
    let defaults = to_fields(&Training::default());
    let mut flags = vec!["--train".to_owned()];
    for (key, value) in to_fields(training) {
        if defaults.get(&key) == Some(&value) {
            continue;
        }
        let flag = match key.as_str() {
            "input" => "--loss-input".to_owned(),
            _ => format!("--{}", key.replace('_', "-")),
        };
        match &value {
            Value::Bool(_) => flags.push(flag),
            Value::Array(numbers) if key == "betas" => {
                flags.push(format!("{flag}={}", text::join(numbers, ",")));
            }
            Value::Array(names) => {
                flags.extend(
                    names
                        .iter()
                        .map(|name| format!("{flag}={}", format_scalar(name))),
                );
            }
            _ => flags.push(format!("{flag}={}", format_scalar(&value))),
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compiler::options::{Loss, Optimizer};

    #[test]
    fn only_options_that_differ_from_the_defaults_become_flags() {
        let training = Training {
            loss: Some(Loss::CrossEntropy),
            input: Some("raw logits".into()),
            lr: 0.05,
            freeze: vec!["a".into(), "b".into()],
            optimizer: Optimizer::AdamW,
            weight_decay: 0.01,
            betas: Some([0.8, 0.9]),
            variable_lr: true,
            ..Training::default()
        };
        assert_eq!(
            list_training_flags(&training).join(" "),
            "--train --loss=cross-entropy --loss-input='raw logits' --lr=0.05 --freeze=a \
             --freeze=b --optimizer=adamw --weight-decay=0.01 --betas=0.8,0.9 --variable-lr"
        );
    }
}
