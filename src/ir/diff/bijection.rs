//! Pairs the indices of two models.

/// A partial one-to-one mapping between indices of the actual and the expected model.
pub struct Bijection {
    forward: Vec<Option<usize>>,
    backward: Vec<Option<usize>>,
}

/// An index of the actual model, and one of the expected model.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pair {
    pub actual: usize,
    pub expected: usize,
}

impl Bijection {
    pub fn new(actual_count: usize, expected_count: usize) -> Self {
        Self {
            forward: vec![None; actual_count],
            backward: vec![None; expected_count],
        }
    }

    pub fn get_expected(&self, actual: usize) -> Option<usize> {
        self.forward[actual]
    }

    pub fn get_actual(&self, expected: usize) -> Option<usize> {
        self.backward[expected]
    }

    /// Whether neither index is paired yet.
    pub fn is_free(&self, pair: Pair) -> bool {
        self.forward[pair.actual].is_none() && self.backward[pair.expected].is_none()
    }

    /// Adds `pair` if it is free, and returns whether it was.
    pub fn insert(&mut self, pair: Pair) -> bool {
        let is_free = self.is_free(pair);
        if is_free {
            self.forward[pair.actual] = Some(pair.expected);
            self.backward[pair.expected] = Some(pair.actual);
        }
        is_free
    }

    /// Iterates in the order of the actual indices.
    pub fn iter_pairs(&self) -> impl Iterator<Item = Pair> {
        let entries = self.forward.iter().enumerate();
        entries.filter_map(|(actual, expected)| expected.map(|expected| Pair { actual, expected }))
    }
}
