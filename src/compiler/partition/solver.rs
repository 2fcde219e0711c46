//! Finds the best split under a lower bound on memory, in time linear in the op count per stage.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;

use super::profile::Profile;

#[derive(Clone, Copy, PartialEq)]
pub enum Objective {
    /// Minimises the FLOPs of the slowest stage.
    Flops,
    /// Minimises the copied bytes, among the splits in which no stage exceeds `max_flops`.
    CopyBytes { max_flops: u128 },
}

/// The stages that are known not to fit. A stage's memory depends only on its positions and its
/// stash depth.
#[derive(Default)]
pub struct ExcludedStages {
    starts_by_end: HashMap<StageEnd, HashSet<usize>>,
}

#[derive(PartialEq, Eq, Hash)]
struct StageEnd {
    end: usize,
    stash_depth: usize,
}

impl ExcludedStages {
    pub fn insert(&mut self, positions: &Range<usize>, stash_depth: usize) {
        let end = positions.end;
        let starts = self.starts_by_end.entry(StageEnd { end, stash_depth });
        starts.or_default().insert(positions.start);
    }
}

pub struct Split {
    /// The positions of each stage.
    pub stages: Vec<Range<usize>>,
    pub max_flops: u128,
}

/// The cost of the stages up to a cut. The fields are in order of precedence.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    copy_bytes: u128,
    max_flops: u128,
}

/// A position at which a stage can start, with the best score of the stages before it.
#[derive(Clone, Copy)]
struct Start {
    position: usize,
    score: Score,
}

pub struct Solver<'a> {
    pub profile: &'a Profile,
    pub objective: Objective,
    /// The bytes that each stage may take.
    pub capacities: &'a [u128],
    pub excluded_stages: &'a ExcludedStages,
}

impl Solver<'_> {
    /// Returns `None` if no split into one stage per capacity meets the constraints.
    pub fn find_split(&self) -> Option<Split> {
        let position_count = self.profile.count_positions();
        let mut scores = vec![None; position_count + 1];
        scores[0] = Some(Score::default());
        let mut starts_by_stage = Vec::new();
        for stage_index in 0..self.capacities.len() {
            let mut starts = vec![0; position_count + 1];
            scores = self.append_stage(stage_index, &scores, &mut starts);
            starts_by_stage.push(starts);
        }

        let max_flops = scores[position_count]?.max_flops;
        let mut stages = Vec::new();
        let mut end = position_count;
        for starts in starts_by_stage.iter().rev() {
            stages.push(starts[end]..end);
            end = starts[end];
        }
        stages.reverse();
        Some(Split { stages, max_flops })
    }

    /// Returns the best score for each end of the stage, and stores its start in `best_starts`.
    fn append_stage(
        &self,
        stage_index: usize,
        previous_scores: &[Option<Score>],
        best_starts: &mut [usize],
    ) -> Vec<Option<Score>> {
        let profile = self.profile;
        let stash_depth = profile.get_stash_depth(stage_index, self.capacities.len());
        let get_start = |position: usize| {
            let score = previous_scores[position]?;
            Some(Start { position, score })
        };
        let mut scores = vec![None; previous_scores.len()];
        let mut window = Window::default();
        for end in 1..previous_scores.len() {
            window.extend(profile, get_start(end - 1));
            while !window.positions.is_empty() && !self.can_hold(&window, stage_index, stash_depth)
            {
                window.shrink();
            }
            let Some(cut_bytes) = self.get_cut_bytes(end) else {
                continue;
            };
            let excluded = &self.excluded_stages.starts_by_end;
            let best_start = match excluded.get(&StageEnd { end, stash_depth }) {
                None => window.find_best_start(profile),
                Some(excluded_starts) => (window.positions.clone())
                    .filter(|position| !excluded_starts.contains(position))
                    .filter_map(get_start)
                    .min_by_key(|start| start.compute_score(profile, end)),
            };
            if let Some(start) = best_start {
                let mut score = start.compute_score(profile, end);
                score.copy_bytes += cut_bytes;
                scores[end] = Some(score);
                best_starts[end] = start.position;
            }
        }
        scores
    }

    fn can_hold(&self, window: &Window, stage_index: usize, stash_depth: usize) -> bool {
        let profile = self.profile;
        if let Objective::CopyBytes { max_flops } = self.objective
            && profile.flops.get_sum(&window.positions) > max_flops
        {
            return false;
        }
        let max_live_bytes = profile.live_bytes[window.live_peaks[0]];
        let byte_count = profile.bound_memory(&window.positions, stash_depth, max_live_bytes);
        byte_count <= self.capacities[stage_index]
    }

    /// Returns what a cut before `position` adds to the objective, or `None` if it is not allowed.
    fn get_cut_bytes(&self, position: usize) -> Option<u128> {
        let byte_count = match self.profile.cut_bytes.get(position) {
            Some(byte_count) => (*byte_count)?,
            None => 0,
        };
        match self.objective {
            Objective::Flops => Some(0),
            Objective::CopyBytes { .. } => Some(byte_count),
        }
    }
}

impl Start {
    fn compute_score(self, profile: &Profile, end: usize) -> Score {
        let flops = profile.flops.get_sum(&(self.position..end));
        Score {
            max_flops: self.score.max_flops.max(flops),
            ..self.score
        }
    }
}

/// The longest stage that ends at a position.
#[derive(Default)]
struct Window {
    positions: Range<usize>,
    /// The starts that no later one is as good as. Their scores ascend.
    starts: VecDeque<Start>,
    /// The positions with more live bytes than any later one.
    live_peaks: VecDeque<usize>,
}

impl Window {
    /// Adds the next position. `start` is present if a stage can start there.
    fn extend(&mut self, profile: &Profile, start: Option<Start>) {
        let position = self.positions.end;
        self.positions.end += 1;
        let live_bytes = &profile.live_bytes;
        while (self.live_peaks.back()).is_some_and(|&peak| live_bytes[peak] <= live_bytes[position])
        {
            self.live_peaks.pop_back();
        }
        self.live_peaks.push_back(position);
        if let Some(start) = start {
            while (self.starts.back()).is_some_and(|other| other.score >= start.score) {
                self.starts.pop_back();
            }
            self.starts.push_back(start);
        }
    }

    /// Removes the first position.
    fn shrink(&mut self) {
        let position = self.positions.start;
        self.positions.start += 1;
        self.live_peaks.pop_front_if(|peak| *peak == position);
        self.starts.pop_front_if(|start| start.position == position);
    }

    /// Once the second start is as good as the first, it stays so for every later end.
    fn find_best_start(&mut self, profile: &Profile) -> Option<Start> {
        let end = self.positions.end;
        while let Some(second) = self.starts.get(1)
            && second.compute_score(profile, end) <= self.starts[0].compute_score(profile, end)
        {
            self.starts.pop_front();
        }
        self.starts.front().copied()
    }
}
