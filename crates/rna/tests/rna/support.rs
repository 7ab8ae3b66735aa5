//! Shared helpers and test data generators.

use std::ops::ControlFlow;
use std::path::Path;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use stemloop_rna::read::{self, Error, Event, Options};
use stemloop_rna::{Pair, Record, dot_bracket};

/// The events of one read, by kind.
#[derive(Debug, Default)]
pub struct ReadOutput {
    pub records: Vec<Record>,
    pub skipped: Vec<Error>,
    pub warnings: Vec<String>,
}

impl ReadOutput {
    /// Formats each record as `id sequence structure`.
    pub fn format_records(&self) -> Vec<String> {
        let format_record = |record: &Record| {
            let structure =
                record.pairs.as_ref().map(|pairs| dot_bracket::format(record.sequence.len(), pairs).unwrap());
            format!("{} {} {}", record.id, record.sequence, structure.as_deref().unwrap_or("none"))
        };
        self.records.iter().map(format_record).collect()
    }

    fn add_event(&mut self, event: Event) -> ControlFlow<()> {
        match event {
            Event::Record(record) => self.records.push(record),
            Event::Skipped(error) => self.skipped.push(error),
            Event::Warning(warning) => self.warnings.push(warning),
        }
        ControlFlow::Continue(())
    }
}

/// Reads `bytes` as the input `in.txt`.
pub fn read_with_options(bytes: impl AsRef<[u8]>, options: &Options) -> Result<ReadOutput, Error> {
    let mut output = ReadOutput::default();
    read::read_stream(&mut bytes.as_ref(), "in.txt", options, &mut |event| output.add_event(event)).map(|_| output)
}

pub fn read_path(path: &Path, options: &Options) -> Result<ReadOutput, Error> {
    let mut output = ReadOutput::default();
    read::read_path(path, path.to_str().unwrap(), options, &mut |event| output.add_event(event)).map(|_| output)
}

/// Reads a valid input with the default options.
#[track_caller]
pub fn read_bytes(bytes: impl AsRef<[u8]>) -> ReadOutput {
    read_with_options(bytes, &Options::default()).unwrap()
}

/// Reads an invalid input with the default options, and returns the error message.
#[track_caller]
pub fn get_read_error(bytes: impl AsRef<[u8]>) -> String {
    read_with_options(bytes, &Options::default()).unwrap_err().to_string()
}

/// Asserts that each input is rejected with a message that contains its expected text.
#[track_caller]
pub fn assert_read_errors(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        let message = get_read_error(text);
        assert!(message.contains(expected), "{text:?} gave {message}");
    }
}

pub fn make_record(id: &str, sequence: &str, structure: &str) -> Record {
    let pairs = Some(dot_bracket::parse(structure).unwrap());
    Record { id: id.into(), sequence: sequence.into(), pairs, ..Record::default() }
}

pub fn make_seeded_config(case_count: u32) -> Config {
    Config { cases: case_count, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Any matching over `length` bases, with arbitrary crossings.
pub fn any_pairs(length: usize) -> impl Strategy<Value = Vec<Pair>> {
    (Just((0..length as u32).collect::<Vec<_>>()).prop_shuffle(), 0..=length / 2).prop_map(|(indices, pair_count)| {
        let mut pairs: Vec<Pair> =
            indices.as_chunks().0.iter().take(pair_count).map(|&[i, j]| (i.min(j), i.max(j))).collect();
        pairs.sort_unstable();
        pairs
    })
}

pub fn generate_sequence(rng: &mut Rng, length: usize) -> String {
    (0..length).map(|_| char::from(b"ACGU"[rng.usize(..4)])).collect()
}

/// Substitutes exactly `mutation_count` randomly chosen bases.
pub fn mutate_randomly(rng: &mut Rng, sequence: &str, mutation_count: usize) -> String {
    let indices = rng.choose_multiple(0..sequence.len(), mutation_count);
    mutate_where(sequence, |index| indices.contains(&index))
}

/// Substitutes the bases whose index satisfies `should_mutate`.
pub fn mutate_where(sequence: &str, should_mutate: impl Fn(usize) -> bool) -> String {
    let substitute = |base| char::from(b"CGUA"["ACGU".find(base).unwrap()]);
    sequence.char_indices().map(|(index, base)| if should_mutate(index) { substitute(base) } else { base }).collect()
}
