//! Per-base features in files of RNAstructure's SHAPE format, which lie next to the records.
//!
//! The file `ID.NAME` holds the feature `NAME` of the record `ID`. Files are found in an index of the directory, so an
//! ID never becomes part of a path.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;

use super::error::{Error, LineError, quote_excerpt};
use super::lines::LineReader;
use super::options::Options;
use super::origin::{FileOrigin, is_hidden, may_contain_records};
use super::size_limit::{SizeBudget, SizeLimitedReader};
use crate::features::{normalize_name, parse_value};

/// The extensions that [`Options::detects_features`] recognizes.
const PROBING_EXTENSIONS: [&str; 3] = ["shape", "dms", "cmct"];

/// The feature files of one input, by [key](FileOrigin::make_sibling_key).
#[derive(Default)]
pub struct FeatureFileIndex(BTreeMap<String, Vec<FeatureFile>>);

pub struct FeatureFile {
    /// The name of the feature.
    pub name: String,
    /// Whether [`Options::features`] names it. Otherwise an invalid file is skipped with a warning.
    pub is_requested: bool,
    /// The file's name in messages.
    file_name: String,
    content: Content,
    is_used: bool,
}

pub enum Content {
    Path(PathBuf),
    /// A member of an archive.
    Bytes(Vec<u8>),
}

/// Whether the file `file_name` holds a feature that `options` selects, judging only by its name.
pub fn is_feature_file(file_name: &str, options: &Options) -> bool {
    if !options.reads_features() {
        return false;
    }
    let file = FileOrigin::new(file_name);
    let is_selected = options.features.contains(&normalize_name(&file.extension()))
        || options.detects_features && has_probing_extension(&file);
    is_selected && !may_contain_records(file_name)
}

pub fn has_probing_extension(file: &FileOrigin) -> bool {
    PROBING_EXTENSIONS.contains(&file.extension().as_str())
}

impl FeatureFileIndex {
    /// Adds a file for which [`is_feature_file`] holds. `file_name` is its name in messages.
    pub fn add_file(&mut self, file_name: String, content: Content, options: &Options) {
        let origin = FileOrigin::new(&file_name);
        let name = normalize_name(&origin.extension());
        let is_requested = options.features.contains(&name);
        let file = FeatureFile { name, is_requested, file_name, content, is_used: false };
        self.0.entry(origin.make_sibling_key(origin.stem())).or_default().push(file);
    }

    /// Adds the feature files in the directory of the file `path`. A directory that cannot be listed has none.
    pub fn add_siblings(&mut self, path: &Path, origin: &FileOrigin, options: &Options) {
        if !options.reads_features() {
            return;
        }
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
        let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.retain(|name| !is_hidden(name) && is_feature_file(name, options) && directory.join(name).is_file());
        names.sort_unstable();
        for name in names {
            self.add_file(origin.make_sibling_key(&name), Content::Path(directory.join(name)), options);
        }
    }

    /// Returns the files with `key`, and marks them as used.
    pub fn claim_files(&mut self, key: &str) -> &[FeatureFile] {
        let files = self.0.get_mut(key).map(Vec::as_mut_slice).unwrap_or_default();
        files.iter_mut().for_each(|file| file.is_used = true);
        files
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Returns the names of the files that no record has claimed, among those whose key has `prefix` and
    /// satisfies `is_expected`.
    pub fn list_unused_files(&self, prefix: &str, is_expected: impl Fn(&str) -> bool) -> Vec<String> {
        let entries = self.0.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        let files = entries.filter(|(key, _)| is_expected(key)).flat_map(|(_, files)| files);
        files.filter(|file| !file.is_used).map(|file| file.file_name.clone()).collect()
    }
}

impl FeatureFile {
    /// Returns one value for each of `bases`. A position without a row is missing.
    pub fn read_values(&self, bases: &[u8], budget: &SizeBudget) -> Result<Vec<f32>, Error> {
        let mut reader = self.open(budget).map_err(|cause| Error::in_file(&self.file_name, cause))?;
        let mut lines = LineReader::new(&mut reader, &self.file_name);
        let mut values = vec![None; bases.len()];
        while let Some(line) = lines.next_nonblank_line()? {
            if line.trimmed().starts_with(['#', ';']) {
                continue;
            }
            let make_error = |message| LineError::new(line.number, message).into_error(&self.file_name, None);
            let (index, value) = parse_row(line.trimmed(), bases).map_err(make_error)?;
            if values[index].replace(value).is_some() {
                return Err(make_error(format!("position {} has more than one row", index + 1)));
            }
        }
        Ok(values.into_iter().map(|value| value.unwrap_or(f32::NAN)).collect())
    }

    fn open<'a>(&'a self, budget: &SizeBudget) -> io::Result<Box<dyn Read + 'a>> {
        let reader: Box<dyn Read> = match &self.content {
            Content::Path(path) => Box::new(File::open(path)?),
            Content::Bytes(bytes) => Box::new(bytes.as_slice()),
        };
        if self.file_name.to_ascii_lowercase().ends_with(".gz") {
            return Ok(Box::new(SizeLimitedReader::new(MultiGzDecoder::new(reader), budget)));
        }
        Ok(reader)
    }
}

/// Returns the 0-based index and the value of `position value`, or of ViennaRNA's `position base [value]`. Further
/// fields, such as ShapeMapper's standard error, are ignored.
fn parse_row(text: &str, bases: &[u8]) -> Result<(usize, f32), String> {
    let mut fields = text.split_whitespace();
    let (Some(Ok(position)), Some(mut value)) = (fields.next().map(str::parse::<usize>), fields.next()) else {
        return Err(format!("{} is not a position and a value, such as \"12 0.35\"", quote_excerpt(text)));
    };
    let Some((index, &base)) = position.checked_sub(1).and_then(|index| Some((index, bases.get(index)?))) else {
        return Err(format!("position {position} is outside the sequence, whose bases are 1 to {}", bases.len()));
    };
    if let &[letter] = value.as_bytes()
        && letter.is_ascii_alphabetic()
    {
        let stated_base = if letter.eq_ignore_ascii_case(&b'T') { b'U' } else { letter.to_ascii_uppercase() };
        if stated_base != base && [stated_base, base].iter().all(|base| b"ACGU".contains(base)) {
            return Err(format!("position {position} is {value} here, and {} in the sequence", char::from(base)));
        }
        value = fields.next().unwrap_or_default();
    }
    Ok((index, parse_value(value).map_err(|error| error.to_string())?))
}
