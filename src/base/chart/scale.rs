//! Chooses the value axis of a chart.

/// A value this many times the typical magnitude flattens the other values on a linear axis.
const MIN_SPIKE_RATIO: f64 = 20.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Scale {
    #[default]
    Linear,
    /// For positive values only.
    Log,
    /// Linear for magnitudes below `threshold`, and logarithmic above it.
    SymmetricLog { threshold: f64 },
}

impl Scale {
    /// `min` and `max` bound the finite values, of which `samples` is an evenly spaced subset.
    pub(super) fn choose(min: f64, max: f64, samples: impl Iterator<Item = f64>) -> Self {
        let mut magnitudes: Vec<f64> = samples
            .filter(|value| value.is_normal())
            .map(f64::abs)
            .collect();
        if magnitudes.is_empty() {
            return Self::Linear;
        }
        // The lower quartile stays typical even if most of a run has diverged.
        let quartile_index = (magnitudes.len() - 1) / 4;
        let typical_magnitude = *magnitudes
            .select_nth_unstable_by(quartile_index, f64::total_cmp)
            .1;
        if max.max(-min) < MIN_SPIKE_RATIO * typical_magnitude {
            Self::Linear
        } else if min > 0.0 {
            Self::Log
        } else {
            Self::SymmetricLog {
                threshold: typical_magnitude,
            }
        }
    }

    /// Returns `None` for the linear scale, which needs no label.
    pub fn get_label(self) -> Option<&'static str> {
        match self {
            Self::Linear => None,
            Self::Log => Some("log scale"),
            Self::SymmetricLog { .. } => Some("symlog scale"),
        }
    }

    /// Maps a finite value to a coordinate. The difference of two coordinates is finite.
    fn transform(self, value: f64) -> f64 {
        match self {
            Self::Linear => value / 2.0,
            Self::Log => value.ln(),
            Self::SymmetricLog { threshold } if value.abs() <= threshold => value / threshold,
            Self::SymmetricLog { threshold } => {
                (1.0 + value.abs().ln() - threshold.ln()).copysign(value)
            }
        }
    }

    fn invert(self, coordinate: f64) -> f64 {
        match self {
            Self::Linear => coordinate * 2.0,
            Self::Log => coordinate.exp(),
            Self::SymmetricLog { threshold } if coordinate.abs() <= 1.0 => coordinate * threshold,
            Self::SymmetricLog { threshold } => (coordinate.abs() - 1.0 + threshold.ln())
                .exp()
                .copysign(coordinate),
        }
    }
}

/// A scale between two finite values.
#[derive(Clone, Copy)]
pub(super) struct ValueAxis {
    pub scale: Scale,
    pub min: f64,
    pub max: f64,
}

impl ValueAxis {
    /// Returns the nearest of `level_count` levels, from 0 for `min`. A constant is in the middle.
    pub fn locate_level(self, value: f64, level_count: usize) -> usize {
        let bottom = self.scale.transform(self.min);
        let span = self.scale.transform(self.max) - bottom;
        let fraction = if span > 0.0 {
            (self.scale.transform(value) - bottom) / span
        } else {
            0.5
        };
        (fraction * level_count.saturating_sub(1) as f64).round() as usize
    }

    /// Returns the value at `fraction` of the axis, from 0 for `min` to 1 for `max`.
    pub fn interpolate_value(self, fraction: f64) -> f64 {
        let bottom = self.scale.transform(self.min);
        let span = self.scale.transform(self.max) - bottom;
        self.scale.invert(bottom + fraction * span)
    }
}
