//! Fits energies to every record of a labelled file, and prints them in the layout of `learned1.json`.
//!
//! ```sh
//! cargo run --release --example train_energies -- configs/data/energies.csv
//! ```

use std::error::Error;
use std::ops::ControlFlow;

use stemloop_rna::partition_function::training::{Example, TrainingOptions, train_energies};
use stemloop_rna::read::{Event, Options, read_path};

const OPTIONS: TrainingOptions = TrainingOptions { epoch_count: 2, learning_rate: 0.01, prior_precision: 300.0 };
const OMISSION_PROBABILITY: f64 = 0.05;

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: train_energies FILE")?;
    let mut records = Vec::new();
    read_path(path.as_ref(), &path, &Options::default(), &mut |event| {
        if let Event::Record(record) = event {
            records.push(record);
        }
        ControlFlow::Continue(())
    })?;
    let mut examples = Vec::new();
    for record in &records {
        let pairs = record.pairs.as_deref().ok_or_else(|| format!("{path}: record {} has no structure", record.id))?;
        examples.push(Example {
            sequence: record.sequence.as_bytes(),
            pairs,
            omission_probability: OMISSION_PROBABILITY,
        });
    }
    println!("{}", train_energies(&examples, OPTIONS).document);
    Ok(())
}
