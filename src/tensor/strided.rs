//! Strided layouts, which map the elements of a view to indices in a flat array.

use super::coordinates::CoordinateIter;

/// A start index, and a length and a stride for each axis.
///
/// A *line* is a sequence of elements along the innermost axis.
#[derive(Clone, Debug, PartialEq)]
pub struct StridedLayout {
    start_index: isize,
    outer_dims: Vec<usize>,
    outer_strides: Vec<isize>,
    line_length: usize,
    inner_stride: isize,
}

impl StridedLayout {
    /// `axes` yields the length and the stride of each axis, outermost first. Adjacent axes are
    /// merged where possible, which makes lines longer.
    pub fn new(start_index: isize, axes: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut layout = Self {
            start_index,
            outer_dims: Vec::new(),
            outer_strides: Vec::new(),
            line_length: 1,
            inner_stride: 1,
        };
        for (length, stride) in axes {
            if length != 1 {
                layout.append_axis(length, stride);
            }
        }
        layout
    }

    fn append_axis(&mut self, length: usize, stride: isize) {
        let is_mergeable = self.line_length == 1 || self.inner_stride == stride * length as isize;
        if is_mergeable {
            self.line_length *= length;
        } else {
            self.outer_dims.push(self.line_length);
            self.outer_strides.push(self.inner_stride);
            self.line_length = length;
        }
        self.inner_stride = stride;
    }

    /// Returns the number of elements.
    pub fn len(&self) -> usize {
        self.outer_dims.iter().product::<usize>() * self.line_length
    }

    /// Returns the distance between adjacent elements of a line.
    pub fn inner_stride(&self) -> isize {
        self.inner_stride
    }

    /// Returns the number of elements in a line.
    pub fn line_length(&self) -> usize {
        self.line_length
    }

    /// Returns the length of the axis before the innermost, if its stride is 1. That many lines
    /// then are the columns of a row-major matrix.
    pub fn count_adjacent_lines(&self) -> Option<usize> {
        let is_transposed = self.outer_strides.last() == Some(&1) && self.inner_stride > 1;
        self.outer_dims.last().copied().filter(|_| is_transposed)
    }

    /// Returns the distance between adjacent runs of consecutive indices.
    pub(super) fn get_run_stride(&self) -> isize {
        if self.inner_stride == 1 {
            self.outer_strides.last().copied().unwrap_or(1)
        } else {
            self.inner_stride
        }
    }

    /// Returns the first index, if all indices are consecutive.
    pub(super) fn get_contiguous_start(&self) -> Option<usize> {
        let is_contiguous = self.outer_dims.is_empty() && self.inner_stride == 1;
        is_contiguous.then_some(self.start_index as usize)
    }

    /// Yields the first index and the length of each line of the `element_count` elements from
    /// `first_element` on. The first and the last line may be partial.
    pub fn iter_lines(
        &self,
        first_element: usize,
        element_count: usize,
    ) -> impl Iterator<Item = (usize, usize)> {
        let line_length = self.line_length.max(1);
        let mut line_coordinates =
            CoordinateIter::new(&self.outer_dims, first_element / line_length);
        let mut skipped_count = first_element % line_length;
        let mut remaining_count = element_count;
        std::iter::from_fn(move || {
            let length = remaining_count.min(line_length - skipped_count);
            let line_start =
                self.start_index + line_coordinates.compute_offset(&self.outer_strides);
            let first_index = line_start + skipped_count as isize * self.inner_stride;
            remaining_count -= length;
            skipped_count = 0;
            line_coordinates.advance();
            (length > 0).then_some((first_index as usize, length))
        })
    }

    pub fn iter_indices(&self) -> impl Iterator<Item = usize> {
        let stride = self.inner_stride;
        self.iter_lines(0, self.len())
            .flat_map(move |(first_index, length)| {
                (0..length).map(move |position| offset_index(first_index, position, stride))
            })
    }

    /// Fills `output` with the elements from `first_element` on, which it reads from `source`.
    pub fn gather_values<T: Copy>(&self, source: &[T], first_element: usize, mut output: &mut [T]) {
        for (first_index, length) in self.iter_lines(first_element, output.len()) {
            let (line, remainder) = output.split_at_mut(length);
            output = remainder;
            match self.inner_stride {
                1 => line.copy_from_slice(&source[first_index..first_index + length]),
                0 => line.fill(source[first_index]),
                stride => {
                    for (position, value) in line.iter_mut().enumerate() {
                        *value = source[offset_index(first_index, position, stride)];
                    }
                }
            }
        }
    }
}

/// Returns the index of the element at `position` in the line that starts at `first_index`.
#[inline(always)]
pub fn offset_index(first_index: usize, position: usize, stride: isize) -> usize {
    first_index.wrapping_add_signed(position as isize * stride)
}
