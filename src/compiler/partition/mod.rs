//! Automatic placement: splits a model into consecutive stages, one per IPU.

pub mod assignment;
mod candidate;
mod diagnosis;
mod order;
mod profile;
pub mod search;
mod solver;
#[cfg(test)]
mod tests;
