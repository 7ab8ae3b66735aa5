//! The tables of an energy model, in the layout of their JSON files.
//!
//! Bases are in the order A C G U, and pairs in the order CG GC GU UG AU UA.

use std::ops::Mul;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::energy_model::MAX_LOOP_SIZE;

/// RT at 37 °C, in the files' unit of 10 cal/mol.
pub const THERMAL_ENERGY: f64 = 0.198717 * 310.15;
pub const COMPOSITION_BIN_COUNT: usize = 12;
pub const HAIRPIN_BIN_COUNT: usize = 7;
pub const TERMINAL_BIN_COUNT: usize = 7;
const SPAN_BIN_COUNT: usize = 12;

/// A product of table entries: its value as an `f64`, or in training the list of the entries.
pub trait Factor: Copy + Mul<Output = Self> + DeserializeOwned {
    /// The empty product.
    const ONE: Self;
    /// Multiplies by a constant that is in no table.
    fn scale(self, constant: f64) -> Self;
    fn raise(self, exponent: usize) -> Self;
}

impl Factor for f64 {
    const ONE: Self = 1.0;

    #[inline(always)]
    fn scale(self, constant: f64) -> Self {
        self * constant
    }

    fn raise(self, exponent: usize) -> Self {
        libm::pow(self, exponent as f64)
    }
}

type ByPair<T> = [T; 6];
/// Each row is on the heap, since a whole table would overflow a thread's stack.
type ByPairs<T> = ByPair<Box<ByPair<T>>>;
type ByBases<T> = [[T; 4]; 4];
pub type Mismatch<W> = ByPair<ByBases<W>>;

/// The tables of the nearest-neighbor model.
#[derive(Deserialize)]
pub struct EnergyTables<W> {
    pub stack: ByPair<ByPair<W>>,
    pub hairpin: [W; MAX_LOOP_SIZE + 1],
    pub bulge: [W; MAX_LOOP_SIZE + 1],
    pub interior: [W; MAX_LOOP_SIZE + 1],
    pub mismatch_hairpin: Mismatch<W>,
    pub mismatch_interior: Mismatch<W>,
    pub mismatch_one_by_many: Mismatch<W>,
    pub mismatch_two_by_three: Mismatch<W>,
    pub mismatch_junction: Mismatch<W>,
    pub dangle_3_prime: ByPair<[W; 4]>,
    pub dangle_5_prime: ByPair<[W; 4]>,
    pub one_by_one: ByPairs<ByBases<W>>,
    pub one_by_two: ByPairs<ByBases<[W; 4]>>,
    pub two_by_two: ByPairs<ByBases<ByBases<W>>>,
    /// The sequences include the closing pair, and are in ascending order of length.
    pub special_hairpins: Vec<(String, W)>,
    /// The penalty of a helix that ends in AU or GU.
    pub terminal_penalty: W,
    pub multi_closing: W,
    pub multi_branch: W,
    /// The penalty per base of difference between a loop's sides.
    pub asymmetry: W,
    pub context: Option<Box<ContextTables<W>>>,
}

/// Further factors, which only learned energies have.
#[derive(Deserialize)]
pub struct ContextTables<W> {
    /// For the first and for the second base of a pair, by the five bases around it.
    pub paired_base: [Box<ByBases<ByBases<[W; 4]>>>; 2],
    /// By the sequence's GC content and the pair.
    pub composition: [ByPair<W>; COMPOSITION_BIN_COUNT],
    /// For any pair, by its span.
    pub span: [W; SPAN_BIN_COUNT],
    /// By the loop's size, its first two bases and its last two bases.
    pub hairpin_bases: [Box<ByBases<ByBases<W>>>; HAIRPIN_BIN_COUNT],
    /// For a bulge of one base, by its side, the outer pair, the inner pair and the base.
    pub bulged_base: [ByPair<ByPair<[W; 4]>>; 2],
    pub mismatch_bulge: Mismatch<W>,
    pub mismatch_multi_closing: Mismatch<W>,
    pub mismatch_exterior: Mismatch<W>,
    /// For a pair of the exterior loop, by its span.
    pub exterior_span: [W; SPAN_BIN_COUNT],
    /// For a pair of the exterior loop, by the number of bases before it and after it.
    pub exterior_position: [[W; TERMINAL_BIN_COUNT]; TERMINAL_BIN_COUNT],
}

/// The name and the dimensions of each of [`ContextTables`].
pub const CONTEXT_SHAPES: [(&str, &[usize]); 10] = [
    ("paired_base", &[2, 4, 4, 4, 4, 4]),
    ("composition", &[COMPOSITION_BIN_COUNT, 6]),
    ("span", &[SPAN_BIN_COUNT]),
    ("hairpin_bases", &[HAIRPIN_BIN_COUNT, 4, 4, 4, 4]),
    ("bulged_base", &[2, 6, 6, 4]),
    ("mismatch_bulge", &[6, 4, 4]),
    ("mismatch_multi_closing", &[6, 4, 4]),
    ("mismatch_exterior", &[6, 4, 4]),
    ("exterior_span", &[SPAN_BIN_COUNT]),
    ("exterior_position", &[TERMINAL_BIN_COUNT, TERMINAL_BIN_COUNT]),
];

impl<W: Factor> EnergyTables<W> {
    /// Reads the tables from `document`, after replacing each number by the result of `convert_entry`.
    pub fn from_document(mut document: Value, convert_entry: impl FnMut(f64) -> Value) -> Self {
        replace_entries(&mut document, convert_entry);
        serde_json::from_value(document).expect("the document has the layout of `EnergyTables`")
    }
}

/// Replaces each number in `document`, in the order of its serialization.
pub fn replace_entries(document: &mut Value, mut convert_entry: impl FnMut(f64) -> Value) {
    fn visit(value: &mut Value, convert_entry: &mut impl FnMut(f64) -> Value) {
        match value {
            Value::Array(entries) => entries.iter_mut().for_each(|entry| visit(entry, convert_entry)),
            Value::Object(entries) => entries.values_mut().for_each(|entry| visit(entry, convert_entry)),
            _ => {
                if let Some(energy) = value.as_f64() {
                    *value = convert_entry(energy);
                }
            }
        }
    }
    visit(document, &mut convert_entry);
}

/// Returns the Boltzmann weight of a free `energy`.
pub fn compute_boltzmann_weight(energy: f64) -> f64 {
    libm::exp(-energy / THERMAL_ENERGY)
}
