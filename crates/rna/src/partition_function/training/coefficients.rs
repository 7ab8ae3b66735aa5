//! The trained coefficients, and the linear map from them to the energies.
//!
//! Most entries of the large tables occur too rarely to be fitted separately. An entry's energy is therefore its
//! Turner 2004 value times a factor for its table, plus one term for the table, for each of its indices, for each two of
//! its indices, and for the entry itself.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::counts::EntryList;
use crate::partition_function::Parameters;
use crate::partition_function::energy_tables::{
    CONTEXT_SHAPES, EnergyTables, THERMAL_ENERGY, compute_boltzmann_weight, replace_entries,
};
use crate::partition_function::parameters::TURNER_2004;

/// The initial factor of the Turner 2004 energies, whose ensembles are too concentrated.
const INITIAL_SCALE: f64 = 0.55;
/// The energy of an impossible loop in the files.
const INFINITE_ENERGY: f64 = 10_000.0;
const ADAM_BETAS: [f64; 2] = [0.9, 0.995];
/// Large enough that a coefficient with a negligible gradient does not move at the full step size.
const ADAM_EPSILON: f64 = 3e-3;

pub struct Coefficients {
    /// The layout of the tables.
    template: Value,
    entries: Vec<Entry>,
    values: Vec<Coefficient>,
    step_count: i32,
}

/// One number of the tables.
struct Entry {
    initial_energy: f64,
    /// The index of each coefficient, with its multiplier in units of RT.
    terms: Vec<(usize, f64)>,
}

#[derive(Clone, Copy, Default)]
struct Coefficient {
    value: f64,
    first_moment: f64,
    second_moment: f64,
}

impl Coefficients {
    pub fn new() -> Self {
        let mut template: Value = serde_json::from_str(TURNER_2004).expect("turner2004.json is valid");
        let create_zeros = |shape: &[usize]| shape.iter().rfold(Value::from(0), |row, &size| vec![row; size].into());
        let context = CONTEXT_SHAPES.iter().map(|&(name, shape)| (name.to_owned(), create_zeros(shape)));
        template["context"] = context.collect::<Map<_, _>>().into();

        let mut coefficient_indices = HashMap::new();
        let mut entries = Vec::new();
        visit_entries(&template, "", &mut Vec::new(), &mut |table, indices, energy| {
            let axes: Vec<(usize, usize)> = indices.iter().copied().enumerate().collect();
            let mut subsets = vec![Vec::new(), axes.clone()];
            for (position, &axis) in axes.iter().enumerate() {
                subsets.push(vec![axis]);
                subsets.extend(axes[..position].iter().map(|&earlier_axis| vec![earlier_axis, axis]));
            }
            subsets.sort_unstable();
            subsets.dedup();
            let scale_term = (None, INITIAL_SCALE * energy / THERMAL_ENERGY);
            let terms = subsets.into_iter().map(|subset| (Some(subset), 1.0)).chain([scale_term]);
            let terms = terms.filter(|_| energy < INFINITE_ENERGY).map(|(subset, multiplier)| {
                let next_index = coefficient_indices.len();
                (*coefficient_indices.entry((table, subset)).or_insert(next_index), multiplier)
            });
            entries.push(Entry { initial_energy: INITIAL_SCALE * energy, terms: terms.collect() });
        });
        let values = vec![Coefficient::default(); coefficient_indices.len()];
        Self { template, entries, values, step_count: 0 }
    }

    pub fn count_entries(&self) -> usize {
        self.entries.len()
    }

    /// Returns the parameters in which each weight lists the indices of its entries.
    pub fn create_entry_lists(&self) -> Parameters<EntryList> {
        let mut indices = 0u16..;
        Parameters::new(EnergyTables::from_document(self.template.clone(), |_| indices.next().into()))
    }

    pub fn create_parameters(&self) -> Parameters {
        let mut weights = self.iter_energies().map(compute_boltzmann_weight);
        Parameters::new(EnergyTables::from_document(self.template.clone(), |_| weights.next().into()))
    }

    /// Returns the energies, rounded to integers.
    pub fn create_document(&self) -> Value {
        let mut document = self.template.clone();
        let mut energies = self.iter_energies().map(|energy| energy.round() as i32);
        replace_entries(&mut document, |_| energies.next().into());
        document
    }

    /// Takes one step of Adam. `entry_gradient` is with respect to each entry's energy, in units of RT.
    pub fn apply_gradient(&mut self, entry_gradient: &[f64], learning_rate: f64, weight_decay: f64) {
        let mut gradient: Vec<f64> = self.values.iter().map(|coefficient| weight_decay * coefficient.value).collect();
        for (entry, derivative) in self.entries.iter().zip(entry_gradient) {
            entry.terms.iter().for_each(|&(index, multiplier)| gradient[index] += multiplier * derivative);
        }
        self.step_count += 1;
        let [first_beta, second_beta] = ADAM_BETAS;
        let [first_correction, second_correction] =
            ADAM_BETAS.map(|beta| 1.0 - libm::pow(beta, self.step_count.into()));
        for (coefficient, derivative) in self.values.iter_mut().zip(gradient) {
            let Coefficient { value, first_moment, second_moment } = coefficient;
            *first_moment = first_beta * *first_moment + (1.0 - first_beta) * derivative;
            *second_moment = second_beta * *second_moment + (1.0 - second_beta) * derivative * derivative;
            let deviation = (*second_moment / second_correction).sqrt() + ADAM_EPSILON;
            *value -= learning_rate * *first_moment / first_correction / deviation;
        }
    }

    fn iter_energies(&self) -> impl Iterator<Item = f64> {
        self.entries.iter().map(|entry| {
            let terms = entry.terms.iter().map(|&(index, multiplier)| multiplier * self.values[index].value);
            entry.initial_energy + THERMAL_ENERGY * terms.sum::<f64>()
        })
    }
}

/// Calls `visit` with the table's name, the indices and the value of each number, in the order of [`replace_entries`].
fn visit_entries<'a>(
    value: &'a Value,
    table: &'a str,
    indices: &mut Vec<usize>,
    visit: &mut impl FnMut(&'a str, &[usize], f64),
) {
    match value {
        Value::Object(tables) => tables.iter().for_each(|(name, table)| visit_entries(table, name, indices, visit)),
        Value::Array(rows) => {
            for (index, row) in rows.iter().enumerate() {
                indices.push(index);
                visit_entries(row, table, indices, visit);
                indices.pop();
            }
        }
        _ => value.as_f64().into_iter().for_each(|energy| visit(table, indices, energy)),
    }
}
