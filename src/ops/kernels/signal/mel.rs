//! MelWeightMatrix.

use crate::base::error::{Result, ensure};
use crate::ops::context::OpContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::kernel::Kernel;
use crate::ops::primitives::convert::convert_dtype;
use crate::ops::primitives::number::check_table_allocation;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Array, Dtype};

pub const DEFINITIONS: &[OpDefinition] =
    &[
        OpDefinition::new("MelWeightMatrix", OpCategory::Generator, prepare_matrix)
            .with_constant_inputs(&[0, 1, 2, 3, 4]),
    ];

/// The mel scale is proportional to `ln(1 + frequency / MEL_BREAK_FREQUENCY)`.
const MEL_BREAK_FREQUENCY: f64 = 700.0;

/// Triangular filters, each of which spans three consecutive points of the mel scale.
struct FilterBank {
    band_count: usize,
    dft_length: usize,
    sample_rate: f64,
    lower_frequency: f64,
    upper_frequency: f64,
}

impl FilterBank {
    fn count_bins(&self) -> usize {
        self.dft_length / 2 + 1
    }

    /// Returns the spectrum bin of a point. As in ONNX's reference, the last point is one step
    /// below `upper_frequency`.
    fn find_bin(&self, point_index: usize) -> usize {
        let lower = (self.lower_frequency / MEL_BREAK_FREQUENCY).ln_1p();
        let upper = (self.upper_frequency / MEL_BREAK_FREQUENCY).ln_1p();
        let step = (upper - lower) / (self.band_count as f64 + 2.0);
        let frequency = MEL_BREAK_FREQUENCY * (lower + step * point_index as f64).exp_m1();
        ((self.dft_length as f64 + 1.0) * frequency / self.sample_rate) as usize
    }

    fn compute_weights(&self) -> Result<Array> {
        let bin_count = self.count_bins();
        check_table_allocation::<f64>(bin_count, self.band_count)?;
        let mut weights = vec![0.0; bin_count * self.band_count];
        for band_index in 0..self.band_count {
            let [left, center, right] = [0, 1, 2].map(|offset| self.find_bin(band_index + offset));
            ensure!(
                center < bin_count && right <= bin_count,
                "upper_edge_hertz is {}, over half the sample_rate of {}",
                self.upper_frequency,
                self.sample_rate
            );
            let mut set_weight = |bin: usize, weight: f64| {
                weights[bin * self.band_count + band_index] = weight;
            };
            for bin in left..center {
                set_weight(bin, (bin - left) as f64 / (center - left) as f64);
            }
            set_weight(center, 1.0);
            for bin in center + 1..right {
                set_weight(bin, (right - bin) as f64 / (right - center) as f64);
            }
        }
        let ty = create_tensor_type(Dtype::F64, &[bin_count, self.band_count])?;
        Ok(Array::new(ty, weights))
    }
}

fn prepare_matrix(context: &OpContext) -> Result<Kernel> {
    let read_parameter = |index: usize, name: &str| -> Result<f64> {
        let value = context.get_constant_scalar(index)?;
        ensure!(
            value.is_finite() && value >= 0.0,
            "{name} must be finite and not negative, and is {value}"
        );
        Ok(value)
    };
    let bank = FilterBank {
        band_count: read_parameter(0, "num_mel_bins")? as usize,
        dft_length: read_parameter(1, "dft_length")? as usize,
        sample_rate: read_parameter(2, "sample_rate")?,
        lower_frequency: read_parameter(3, "lower_edge_hertz")?,
        upper_frequency: read_parameter(4, "upper_edge_hertz")?,
    };
    ensure!(bank.sample_rate > 0.0, "sample_rate must not be 0");
    ensure!(
        bank.lower_frequency <= bank.upper_frequency,
        "lower_edge_hertz must not exceed upper_edge_hertz"
    );
    let dtype = context.get_dtype("output_datatype")?.unwrap_or(Dtype::F32);
    let output_type = create_tensor_type(dtype, &[bank.count_bins(), bank.band_count])?;
    Ok(Kernel::new(output_type, move |_| {
        Ok(convert_dtype(&bank.compute_weights()?, dtype))
    }))
}
