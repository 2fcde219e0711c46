//! Groups the steps of a training program by role, and maps list rows to steps.

use std::ops::Range;

use super::steps::ProgramSteps;
use crate::engine::task_sequence::Task;
use crate::engine::training_role::TrainingRole;

/// Consecutive steps that have the same role. Transfers have none.
#[derive(Clone)]
struct StepGroup {
    role: Option<TrainingRole>,
    steps: Range<usize>,
}

pub enum Row {
    Header {
        role: TrainingRole,
        steps: Range<usize>,
        is_folded: bool,
    },
    Step(usize),
}

#[derive(Default)]
pub struct Folding {
    /// The groups of the main program, which never change. Empty if the model does not train.
    main_groups: Option<Vec<StepGroup>>,
    folded_roles: Vec<TrainingRole>,
}

/// The rows of the step list in one frame.
#[derive(Default)]
pub struct Rows {
    sections: Vec<Section>,
    pub row_count: usize,
}

struct Section {
    group: StepGroup,
    first_row: usize,
    is_folded: bool,
}

fn group_steps(steps: &ProgramSteps) -> Vec<StepGroup> {
    let mut groups: Vec<StepGroup> = Vec::new();
    let Some(roles) = steps.snapshot.engine.find_training_roles() else {
        return groups;
    };
    for index in 0..steps.count_steps() {
        let role = match steps.get_step(index).map(|step| step.task) {
            Some(Task::Op(op_id)) => Some(roles[op_id]),
            _ => None,
        };
        match groups.last_mut() {
            Some(group) if group.role == role => group.steps.end += 1,
            _ => groups.push(StepGroup {
                role,
                steps: index..index + 1,
            }),
        }
    }
    groups
}

impl Folding {
    pub fn create_rows(&mut self, steps: &ProgramSteps) -> Rows {
        let ungrouped = [StepGroup {
            role: None,
            steps: 0..steps.count_steps(),
        }];
        let mut groups = &ungrouped[..];
        if steps.is_main_program() {
            let main_groups = self.main_groups.get_or_insert_with(|| group_steps(steps));
            if !main_groups.is_empty() {
                groups = main_groups;
            }
        }
        let mut rows = Rows::default();
        for group in groups {
            let is_folded = group
                .role
                .is_some_and(|role| self.folded_roles.contains(&role));
            rows.sections.push(Section {
                group: group.clone(),
                first_row: rows.row_count,
                is_folded,
            });
            rows.row_count += usize::from(group.role.is_some());
            if !is_folded {
                rows.row_count += group.steps.len();
            }
        }
        rows
    }

    pub fn toggle_role(&mut self, role: TrainingRole) {
        if self.folded_roles.contains(&role) {
            self.folded_roles.retain(|&folded_role| folded_role != role);
        } else {
            self.folded_roles.push(role);
        }
    }

    pub fn toggle_all_roles(&mut self) {
        if self.folded_roles.is_empty() {
            self.folded_roles.extend(TrainingRole::ALL);
        } else {
            self.folded_roles.clear();
        }
    }
}

impl Rows {
    fn find_section(&self, row_index: usize) -> Option<&Section> {
        let section_count = self
            .sections
            .partition_point(|section| section.first_row <= row_index);
        self.sections[..section_count].last()
    }

    pub fn has_headers(&self) -> bool {
        self.sections
            .iter()
            .any(|section| section.group.role.is_some())
    }

    pub fn get_role(&self, row_index: usize) -> Option<TrainingRole> {
        self.find_section(row_index)?.group.role
    }

    pub fn get_row(&self, row_index: usize) -> Option<Row> {
        let section = self.find_section(row_index)?;
        let steps = section.group.steps.clone();
        let offset = row_index - section.first_row;
        Some(match section.group.role {
            Some(role) if offset == 0 => Row::Header {
                role,
                steps,
                is_folded: section.is_folded,
            },
            Some(_) => Row::Step(steps.start + offset - 1),
            None => Row::Step(steps.start + offset),
        })
    }

    /// Returns the row of a step, or of its header if it is folded.
    pub fn find_row_index(&self, step_index: usize) -> usize {
        let mut sections = self.sections.iter();
        let Some(section) = sections.find(|section| section.group.steps.contains(&step_index))
        else {
            return 0;
        };
        if section.is_folded {
            return section.first_row;
        }
        let header_count = usize::from(section.group.role.is_some());
        section.first_row + header_count + step_index - section.group.steps.start
    }
}
