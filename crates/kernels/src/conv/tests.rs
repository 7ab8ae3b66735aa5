//! Compares the convolutions with their definition. All values are small integers, so every sum is exact, except for
//! the rounding in the Winograd transforms.

use super::*;
use crate::{Activations, Cpu, DataType, LANES};

#[test]
fn every_window_and_direction_matches_the_definition() {
    let cells = [(0, 14, 0), (0, 3, 9), (1, 0, 0), (2, 5, 5)].map(|(map_index, i, j)| Cell { map_index, i, j });
    check_all_windows(&MapLayout::new([15, 1, 6, 27]), &cells, &[[1, 16], [32, 5], [47, 83]]);
}

/// The channel counts select every tile width, and the row counts end in a partial tile and a partial bfloat16 pair.
#[test]
fn partial_tiles_match_the_definition() {
    let cells = [(0, 0, 0), (1, 3, 3), (2, 0, 0)].map(|(map_index, i, j)| Cell { map_index, i, j });
    let channel_counts = [[17, 21], [3, 17], [40, 3], [21, 38], [64, 48], [48, 64], [97, 113]];
    check_all_windows(&MapLayout::new([14, 4, 1]), &cells, &channel_counts);
}

#[test]
fn weights_larger_than_the_cache_match_on_maps_smaller_than_the_kernel() {
    let input = MapLayout::new([2, 3, 1]);
    check_convolution(Window::Stride2 { input: &input, output: &input.downsample() }, [270, 400]);
}

fn check_all_windows(layout: &MapLayout, sparse_cells: &[Cell], channel_counts: &[[usize; 2]]) {
    let downsampled = layout.downsample();
    for window in [
        Window::Pointwise(1),
        Window::Pointwise(200),
        Window::Stride1(layout),
        Window::Stride2 { input: layout, output: &downsampled },
        Window::Sparse(layout, sparse_cells),
    ] {
        for &channels in channel_counts {
            check_convolution(window, channels);
        }
    }
}

/// Checks both directions and the weight gradient, for every instruction set and data type.
fn check_convolution(window: Window, [output_channels, input_channels]: [usize; 2]) {
    let tap_count = window.tap_count();
    let shape = [output_channels, tap_count, input_channels];
    let (input_rows, output_rows) = window.get_row_counts(Direction::Forward);
    let weights = generate_integers(1, shape.iter().product());
    let bias = generate_integers(2, output_channels);
    let input = generate_integers(3, input_rows * input_channels);
    let d_output = generate_integers(4, output_rows * output_channels);

    // The forward result has a ReLU epilogue, and the transposed result has `input` added.
    let mut expected_forward = bias.repeat(output_rows);
    let mut expected_transposed = input.clone();
    let mut expected_gradient = vec![0.0; weights.len()];
    for (output_row, tap, input_row) in list_connections(window) {
        for output_channel in 0..output_channels {
            for input_channel in 0..input_channels {
                let output_index = output_row * output_channels + output_channel;
                let weight_index = (output_channel * tap_count + tap) * input_channels + input_channel;
                let input_index = input_row * input_channels + input_channel;
                expected_forward[output_index] += weights[weight_index] * input[input_index];
                expected_transposed[input_index] += weights[weight_index] * d_output[output_index];
                expected_gradient[weight_index] += d_output[output_index] * input[input_index];
            }
        }
    }
    expected_forward.iter_mut().for_each(|value| *value = value.max(0.0));

    if QuantizedWeights::supports_shape(shape) && winograd::get_layouts(window).is_some() {
        let [input, d_output, expected_forward, expected_transposed] = [
            (&input, input_channels),
            (&d_output, output_channels),
            (&expected_forward, output_channels),
            (&expected_transposed, input_channels),
        ]
        .map(|(values, channel_count)| create_activations(DataType::Float32, values, channel_count));
        for cpu in Cpu::detect_available() {
            let context = format!("shape {shape:?}, {cpu:?}");
            let quantized = QuantizedWeights::new(cpu, shape, Direction::Forward, &weights);
            let actual = quantized.convolve(cpu, &input, window, &bias, Epilogue::Relu);
            assert_quantized_close(&read_padded(&actual), &read_padded(&expected_forward), &context);
            if let Window::Stride1(layout) = window {
                let project_row = |row| expected_forward.row(row).iter().zip(&bias).map(|(a, b)| a * b).sum();
                let expected: Vec<f32> = (0..output_rows).map(project_row).collect();
                let actual = quantized.convolve_and_project(cpu, &input, layout, &bias, &bias);
                assert_quantized_close(&actual, &expected, &context);
            } else {
                let quantized = QuantizedWeights::new(cpu, shape, Direction::Transposed, &weights);
                let actual =
                    quantized.convolve(cpu, &d_output, window, &vec![0.0; input_channels], Epilogue::Add(&input));
                assert_quantized_close(&read_padded(&actual), &read_padded(&expected_transposed), &context);
            }
        }
    }

    for data_type in [DataType::Float32, DataType::Bfloat16] {
        let uses_winograd = winograd::is_applicable(data_type, shape) && winograd::get_layouts(window).is_some();
        let is_close = |actual: &[f32], expected: &[f32]| {
            let is_element_close = |(a, b): (&f32, &f32)| a == b || uses_winograd && (a - b).abs() < 0.01;
            actual.len() == expected.len() && actual.iter().zip(expected).all(is_element_close)
        };
        let input = create_activations(data_type, &input, input_channels);
        let d_output = create_activations(data_type, &d_output, output_channels);
        let expected_forward = read_padded(&create_activations(data_type, &expected_forward, output_channels));
        let expected_transposed = read_padded(&create_activations(data_type, &expected_transposed, input_channels));
        for cpu in Cpu::detect_available() {
            let context = format!("shape {shape:?}, {cpu:?}, {data_type:?}");
            let mut packed = PackedWeights::new(data_type, shape, &[Direction::Forward, Direction::Transposed]);
            for (panel_index, values) in weights.chunks(packed.panel_length()).enumerate() {
                packed.pack_panel(cpu, panel_index, values);
            }

            let actual = convolve(cpu, &input, &packed, window, Direction::Forward, &bias, Epilogue::Relu);
            assert!(is_close(&read_padded(&actual), &expected_forward), "forward: {context}");
            if !matches!(window, Window::Sparse(..)) {
                for epilogue in [Epilogue::Add(&input), Epilogue::Accumulate(input.clone())] {
                    let actual = convolve(cpu, &d_output, &packed, window, Direction::Transposed, &[], epilogue);
                    assert!(is_close(&read_padded(&actual), &expected_transposed), "transposed: {context}");
                }
            }
            let mut gradient = vec![0.0; weights.len()];
            compute_weight_gradient(cpu, &d_output, &input, window, &mut |offset, values| {
                gradient[offset..][..values.len()].copy_from_slice(values)
            });
            assert!(is_close(&gradient, &expected_gradient), "weight gradient: {context}");
        }
    }
}

/// Equal weights and inputs of the largest magnitude give the largest sums that the accumulators must hold.
#[test]
fn quantized_sums_do_not_overflow_and_nan_propagates() {
    const CHANNEL_COUNT: usize = 256;
    let shape = [LANES, 9, CHANNEL_COUNT];
    let layout = MapLayout::new([9]);
    for cpu in Cpu::detect_available() {
        let weights = QuantizedWeights::new(cpu, shape, Direction::Forward, &vec![1.0; shape.iter().product()]);
        let run_convolution = |input: &Activations| {
            weights.convolve(cpu, input, Window::Stride1(&layout), &[0.0; LANES], Epilogue::Store)
        };
        // These signs are those of the input transform at the point `a`, for the tile at (4, 4).
        let signs = [0.0, 0.0, 0.0, 0.0, -1.0, -1.0, 1.0, 1.0, 0.0];
        let values: Vec<f32> = (0..81 * CHANNEL_COUNT)
            .map(|index| index / CHANNEL_COUNT)
            .map(|cell| signs[cell / 9] * signs[cell % 9])
            .collect();
        let mut input = create_activations(DataType::Float32, &values, CHANNEL_COUNT);
        let output = run_convolution(&input);
        let actual = [4, 5, 7].map(|j| output.get(4 * 9 + j, 0));
        assert_quantized_close(&actual, &[4.0, 2.0, -4.0].map(|sum| sum * CHANNEL_COUNT as f32), "largest sums");

        input.set(0, 0, f32::NAN);
        assert!(run_convolution(&input).get(0, 0).is_nan());
    }
}

#[track_caller]
fn assert_quantized_close(actual: &[f32], expected: &[f32], context: &str) {
    let tolerance = 0.005 * expected.iter().fold(0.0, |maximum: f32, value| maximum.max(value.abs()));
    assert_eq!(actual.len(), expected.len(), "{context}");
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance, "{context}: got {actual} at {index}, expected {expected}");
    }
}

/// Returns each `(output row, tap, input row)` for which the tap is inside the map.
fn list_connections(window: Window) -> Vec<(usize, usize, usize)> {
    let list_cells = |layout: &MapLayout| -> Vec<Cell> {
        let iter_map_cells = |(&(_, side), map_index): (&(usize, usize), u32)| {
            (0..side * side).map(move |index| Cell { map_index, i: (index / side) as u32, j: (index % side) as u32 })
        };
        layout.maps().iter().zip(0..).flat_map(iter_map_cells).collect()
    };
    let (input_layout, output_cells, stride, kernel_size) = match window {
        Window::Pointwise(row_count) => return (0..row_count).map(|row| (row, 0, row)).collect(),
        Window::Stride1(layout) => (layout, list_cells(layout), 1, 3),
        Window::Sparse(layout, cells) => (layout, cells.to_vec(), 1, 3),
        Window::Stride2 { input, output } => (input, list_cells(output), 2, 4),
    };
    let mut connections = Vec::new();
    for (output_row, cell) in output_cells.into_iter().enumerate() {
        for tap in 0..kernel_size * kernel_size {
            let i = (stride * cell.i + tap / kernel_size).wrapping_sub(1);
            let j = (stride * cell.j + tap % kernel_size).wrapping_sub(1);
            if (i.max(j) as usize) < input_layout.maps()[cell.map_index as usize].1 {
                connections.push((output_row, tap as usize, Cell { i, j, ..cell }.get_row_index(input_layout)));
            }
        }
    }
    connections
}

/// Returns pseudorandom integers from -3 to 3.
fn generate_integers(seed: u64, count: usize) -> Vec<f32> {
    let next_state = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let states = std::iter::successors(Some(seed), next_state).skip(2);
    states.take(count).map(|state| ((state >> 40) % 7) as f32 - 3.0).collect()
}

fn create_activations(data_type: DataType, values: &[f32], channel_count: usize) -> Activations {
    let mut activations = Activations::zeros(data_type, values.len() / channel_count, channel_count);
    for (index, &value) in values.iter().enumerate() {
        activations.set(index / channel_count, index % channel_count, value);
    }
    activations
}

/// Returns all elements, including the padding channels and the zero row, which must remain zero.
fn read_padded(activations: &Activations) -> Vec<f32> {
    let stride = activations.stride();
    (0..(activations.row_count() + 1) * stride).map(|index| activations.get(index / stride, index % stride)).collect()
}
