//! The models that are compiled into the program. A released version never changes, and is never removed.

use strum::{Display, EnumString, VariantArray};

/// The reference of the latest version of the built-in model.
pub const BUILTIN_MODEL: &str = "builtin:general";

/// A version of the built-in model. `Display` gives the reference that always resolves to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantArray)]
pub enum BuiltinModel {
    /// Trained on bpRNA's TR0.
    #[strum(to_string = "builtin:general@1", serialize = "builtin:general")]
    General1,
}

impl BuiltinModel {
    /// The version that [`BUILTIN_MODEL`] names.
    pub const LATEST: Self = Self::General1;

    pub(crate) fn get_export_file(self) -> &'static [u8] {
        match self {
            Self::General1 => include_bytes!("../../../models/general-1.safetensors"),
        }
    }
}
