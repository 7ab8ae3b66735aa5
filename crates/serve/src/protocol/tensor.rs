//! The elements of a BYTES tensor.

use std::fmt;

use serde::de::{DeserializeSeed, Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::error::InputError;

/// Strings in one buffer, so that a request with many short ones does not need many times its size in memory.
#[derive(Default)]
pub(super) struct StringTensor {
    text: String,
    /// The index in `text` at which each element ends.
    end_indices: Vec<usize>,
}

impl StringTensor {
    pub fn decode_binary(mut bytes: &[u8]) -> Result<Self, InputError> {
        let mut tensor = Self::default();
        while !bytes.is_empty() {
            let (length, rest) = bytes.split_first_chunk().ok_or(InputError::Truncated)?;
            let (element, rest) =
                rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or(InputError::Truncated)?;
            tensor.push_element(str::from_utf8(element)?);
            bytes = rest;
        }
        Ok(tensor)
    }

    pub fn count_elements(&self) -> usize {
        self.end_indices.len()
    }

    pub fn get_element(&self, index: usize) -> &str {
        let start_index = index.checked_sub(1).map_or(0, |previous| self.end_indices[previous]);
        &self.text[start_index..self.end_indices[index]]
    }

    fn push_element(&mut self, element: &str) {
        self.text.push_str(element);
        self.end_indices.push(self.text.len());
    }
}

pub(super) fn encode_binary_element(element: &str, output: &mut Vec<u8>) {
    output.extend((element.len() as u32).to_le_bytes());
    output.extend(element.as_bytes());
}

impl<'de> Deserialize<'de> for StringTensor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut tensor = Self::default();
        deserializer.deserialize_seq(ElementVisitor(&mut tensor))?;
        Ok(tensor)
    }
}

/// Appends a string, or the strings of a list. The protocol allows `data` to be flat or nested.
struct ElementVisitor<'a>(&'a mut StringTensor);

impl<'de> DeserializeSeed<'de> for ElementVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ElementVisitor<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of strings, since every input has the datatype BYTES")
    }

    fn visit_str<E: Error>(self, element: &str) -> Result<(), E> {
        self.0.push_element(element);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while elements.next_element_seed(ElementVisitor(&mut *self.0))?.is_some() {}
        Ok(())
    }
}
