use super::*;

fn create_spiked_curve(spike: f64) -> Curve {
    Curve::from_values((0..100_000).map(|index| match index {
        61_803 => spike,
        _ => 2.0 - f64::from(index) / 100_000.0,
    }))
}

#[test]
fn one_spike_in_many_points_is_drawn_and_can_be_selected() {
    let curve = create_spiked_curve(1e6);
    assert_eq!(curve.scale, Scale::Log);
    let plot = Plot::new(&curve, 60, 8);
    let cell_index = curve.locate_cell(61_803, plot.column_count);
    let top_row = &plot.rows[0];
    assert_eq!(top_row.axis.trim(), "1000000 ┤");
    assert_eq!(top_row.cells.trim().chars().count(), 1);
    assert_ne!(top_row.cells.chars().nth(cell_index), Some(' '));
    let selected_x = curve.find_nearest_x(cell_index, plot.column_count);
    assert_eq!(selected_x, Some(61_803));
    assert_eq!(curve.format_sparkline(10), "▁▁▁▁▁▁█▁▁▁");
}

#[test]
fn scale_is_logarithmic_only_if_a_spike_would_flatten_the_rest() {
    assert_eq!(create_spiked_curve(5.0).scale, Scale::Linear);
    assert_eq!(create_spiked_curve(f64::INFINITY).scale, Scale::Linear);
    let scale = create_spiked_curve(-1e6).scale;
    assert!(matches!(scale, Scale::SymmetricLog { .. }));
    assert_eq!(Curve::from_values([2.0, 1e9]).scale, Scale::Log);
    assert_eq!(Curve::from_values([0.0, 0.0]).scale, Scale::Linear);
}

#[test]
fn non_finite_values_are_marked() {
    let curve = Curve::from_values([1.0, 2.0, f64::INFINITY, f64::NAN]);
    assert_eq!(curve.format_sparkline(10), "▁█∞✗");
    let lines = Plot::new(&curve, 15, 4).format_lines();
    assert_eq!(lines[0], "NaN ┤      ∞  ✗");
    assert_eq!(lines[3], "    └0────────3");
    let plot = Plot::new(&create_spiked_curve(f64::NAN), 60, 8);
    assert_eq!(plot.mark_row.unwrap().cells.trim(), "✗");
}

#[test]
fn extreme_values_and_sizes_are_drawn() {
    let all_points: [&[(u64, f64)]; 6] = [
        &[],
        &[(7, 1.0)],
        &[(0, f64::NAN)],
        &[(0, f64::MIN), (u64::MAX, f64::MAX)],
        &[(0, 5e-324), (1, 0.0), (2, 1e-300), (3, f64::MAX)],
        &[(0, 1.0), (1, 1.0 + f64::EPSILON)],
    ];
    for points in all_points {
        let curve = Curve::from_points(points.iter().copied());
        for (width, height) in [(0, 0), (1, 1), (9, 2), (200, 50)] {
            let plot = Plot::new(&curve, width, height);
            for row in &plot.rows {
                assert_eq!(row.cells.chars().count(), plot.column_count);
            }
        }
    }
}
