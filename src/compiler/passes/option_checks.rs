//! Rejects training options that are out of range, or that the optimizer would ignore.

use crate::base::error::{Result, ensure};
use crate::compiler::options::{Optimizer, Training};

const MAX_ACCUMULATION_FACTOR: usize = 1 << 20;

pub fn check_training_options(training: &Training) -> Result<()> {
    check_ranges(training)?;
    check_applicable(training)
}

/// Ops hold their options as `f32`, so a value must be in range after rounding too.
fn check_ranges(training: &Training) -> Result<()> {
    ensure!(
        training.lr.is_finite() && training.lambda.is_finite(),
        "the learning rate and lambda must be finite"
    );
    ensure!(
        training.lr >= 0.0 || training.is_plain_sgd(),
        "lr must not be negative, and is {}",
        training.lr
    );
    ensure!(
        (1..=MAX_ACCUMULATION_FACTOR).contains(&training.accumulate),
        "the accumulation factor must be from 1 to {MAX_ACCUMULATION_FACTOR}"
    );
    for (name, value) in [
        ("momentum", training.momentum),
        ("weight decay", training.weight_decay),
    ] {
        ensure!(
            value >= 0.0 && (value as f32).is_finite(),
            "{name} must be finite in F32 and not negative, and is {value:?}"
        );
    }
    ensure!(
        (0.0..=1.0).contains(&training.dampening),
        "dampening must be from 0 to 1, and is {:?}",
        training.dampening
    );
    for beta in training.betas.into_iter().flatten() {
        ensure!(
            (0.0..1.0).contains(&beta),
            "each of betas must be at least 0 and less than 1, and one is {beta:?}"
        );
    }
    for (name, value) in [
        ("eps", training.eps),
        ("loss scaling", Some(training.loss_scaling)),
        ("clip norm", training.clip_norm),
    ] {
        if let Some(value) = value {
            ensure!(
                value > 0.0 && (value as f32).is_normal(),
                "{name} must be positive and within the range of F32, and is {value:?}"
            );
        }
    }
    Ok(())
}

fn check_applicable(training: &Training) -> Result<()> {
    let optimizer_name = training.optimizer.get_name();
    let is_sgd = training.optimizer == Optimizer::Sgd;
    for (name, is_set) in [
        ("momentum", training.momentum != 0.0),
        ("dampening", training.dampening != 0.0),
        ("nesterov", training.nesterov),
    ] {
        ensure!(
            is_sgd || !is_set,
            "{name} is an option of the optimizer sgd, and {optimizer_name} would ignore it"
        );
    }
    for (name, is_set) in [
        ("betas", training.betas.is_some()),
        ("eps", training.eps.is_some()),
    ] {
        ensure!(
            !is_sgd || !is_set,
            "{name} is an option of the optimizers adam, adamw and lamb, and sgd would ignore it"
        );
    }
    ensure!(
        !training.nesterov || (training.momentum > 0.0 && training.dampening == 0.0),
        "nesterov needs a momentum above 0, and no dampening"
    );
    Ok(())
}
