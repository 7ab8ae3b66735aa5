//! The sets of energies that are compiled in, and the weights that are derived from their tables.
//!
//! `turner2004.json` has the free energies of Mathews et al. (2004), with the values that the ViennaRNA package (Lorenz
//! et al., 2011) tabulates. `learned1.json` is a result of [`super::training`]. Stored models name these sets, so a
//! released file must never change.

use std::sync::LazyLock;

use serde_json::Value;

use super::MAX_SPAN;
use super::energy_model::{LARGE_KIND_COUNT, MAX_LOOP_SIZE, SMALL_LOOPS};
use super::energy_tables::{EnergyTables, Factor, THERMAL_ENERGY, compute_boltzmann_weight};

/// A scale factor applied per base. It keeps a sum over [`MAX_SPAN`] bases within e^±660, for any sequence from fully
/// unpaired to all GC stacks.
pub const BASE_SCALE: f64 = 0.25;
/// The largest difference between a loop's sides that increases its penalty.
const MAX_ASYMMETRY: usize = 5;
pub const TURNER_2004: &str = include_str!("turner2004.json");
const LEARNED_1: &str = include_str!("learned1.json");

/// The Boltzmann weights of all loops.
pub struct Parameters<W = f64> {
    pub(super) tables: EnergyTables<W>,
    /// Indexed by the number of unpaired bases.
    pub(super) hairpin_weights: Vec<W>,
    pub(super) large_loop_weights: LargeLoopWeights<W>,
}

/// The factors of a large loop that depend on its kind and size.
#[derive(Clone, Copy)]
pub struct SizeWeights<W = f64> {
    /// For generic loops, the asymmetry penalty of the two whose shorter side has two bases.
    pub asymmetry: W,
    /// The remaining factors. Zero where the kind and size are one of [`SMALL_LOOPS`].
    pub total: W,
}

/// Indexed by kind, which is the length of the shorter side up to two, and by the number of unpaired bases.
pub type LargeLoopWeights<W = f64> = [[SizeWeights<W>; MAX_LOOP_SIZE + 1]; LARGE_KIND_COUNT];

impl Parameters {
    /// Returns the Turner 2004 energies at 37 °C.
    pub fn turner_2004() -> &'static Self {
        static PARAMETERS: LazyLock<Parameters> = LazyLock::new(|| Parameters::parse(TURNER_2004, 1.0));
        &PARAMETERS
    }

    /// Returns the Turner 2004 energies multiplied by 0.7. In a long sequence the errors of the energies add up, so
    /// the equilibrium is certain of wrong long-range helices, and the correct ones leave a beam.
    pub fn tempered_turner_2004() -> &'static Self {
        static PARAMETERS: LazyLock<Parameters> = LazyLock::new(|| Parameters::parse(TURNER_2004, 0.7));
        &PARAMETERS
    }

    /// Returns the first version of the learned energies.
    pub fn learned_1() -> &'static Self {
        static PARAMETERS: LazyLock<Parameters> = LazyLock::new(|| Parameters::parse(LEARNED_1, 1.0));
        &PARAMETERS
    }

    fn parse(text: &str, energy_scale: f64) -> Self {
        let document: Value = serde_json::from_str(text).expect("the compiled-in energies are valid JSON");
        let convert_energy = |energy: f64| compute_boltzmann_weight((energy_scale * energy).round()).into();
        Self::new(EnergyTables::from_document(document, convert_energy))
    }
}

impl<W: Factor> Parameters<W> {
    pub(super) fn new(tables: EnergyTables<W>) -> Self {
        // Beyond the table, a hairpin's weight is proportional to `size^-1.75`.
        let extrapolate =
            |size: usize| libm::pow((size as f64 / MAX_LOOP_SIZE as f64).max(1.0), -107.856 / THERMAL_ENERGY);
        let get_hairpin_weight = |size: usize| {
            tables.hairpin[size.min(MAX_LOOP_SIZE)].scale(extrapolate(size)).scale(get_length_scale(size + 2))
        };
        let list_size_weights = |kind| std::array::from_fn(|size| compute_size_weights(&tables, kind, size));
        Self {
            hairpin_weights: (0..MAX_SPAN).map(get_hairpin_weight).collect(),
            large_loop_weights: std::array::from_fn(list_size_weights),
            tables,
        }
    }

    /// The weight of a large loop of `kind` with `sides`, without the factors of its two ends.
    pub(super) fn get_large_loop_size_weight(&self, kind: usize, [left, right]: [usize; 2]) -> W {
        let weights = &self.large_loop_weights[kind];
        let total = weights[left + right].total;
        // A generic loop has the asymmetry penalty of the one with the same difference and a side of two bases.
        if kind < 2 || left == right { total } else { total * weights[left.abs_diff(right) + 4].asymmetry }
    }
}

fn compute_size_weights<W: Factor>(tables: &EnergyTables<W>, kind: usize, size: usize) -> SizeWeights<W> {
    let zero = W::ONE.scale(0.0);
    let Some(difference) = size.checked_sub(2 * kind) else { return SizeWeights { asymmetry: zero, total: zero } };
    let penalty = tables.asymmetry.raise(difference.min(MAX_ASYMMETRY));
    let weight = match kind {
        _ if SMALL_LOOPS.contains(&[kind, size - kind]) => zero,
        0 => tables.bulge[size],
        1 => tables.interior[size] * penalty,
        _ => tables.interior[size],
    };
    // A symmetric loop is its own mirror image, so it is added twice.
    let asymmetry = if difference == 0 { W::ONE.scale(0.5) } else { penalty };
    SizeWeights { asymmetry, total: weight.scale(get_length_scale(size + 2)) }
}

/// Returns `BASE_SCALE^base_count`, by subtracting from the exponent bits.
#[inline(always)]
pub fn get_length_scale(base_count: usize) -> f64 {
    f64::from_bits(1f64.to_bits() - base_count as u64 * (1f64.to_bits() - BASE_SCALE.to_bits()))
}
