//! Merges an experiment file with the files that its `extends` key names.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use crate::error::ConfigError;
use crate::overrides::{convert_to_section, discard_pretrain_settings, is_preset_shorthand};
use crate::value::{Value, join_key};
use crate::yaml::parse_document;

/// The key that names the base files.
pub const EXTENDS_KEY: &str = "extends";
/// The limit on the files and overrides together. An experiment has a few KiB, so a larger file is something else.
pub const MAX_INPUT_BYTES: usize = 1 << 20;
/// The limit on the base files of an experiment, direct and indirect.
const MAX_BASE_FILES: usize = 32;

/// Returns the text of a base file.
pub type FileReader<'a> = &'a dyn Fn(&Path) -> io::Result<String>;

/// A line of a file.
#[derive(Clone, Debug)]
pub struct Location {
    pub path: Arc<Path>,
    /// From 1.
    pub line_number: usize,
}

impl Location {
    fn create_error(&self, key: &str, message: impl Into<String>) -> ConfigError {
        ConfigError { location: self.to_string(), key: key.to_owned(), message: message.into() }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.path.display(), self.line_number)
    }
}

/// The values of one or more files.
#[derive(Default)]
pub struct MergedFile {
    pub root: Value,
    /// The location of each dotted key.
    pub locations: BTreeMap<String, Location>,
}

/// Parses a file and its base files.
pub struct FileLoader<'a> {
    /// `None` if the format has no `extends` key.
    read_file: Option<FileReader<'a>>,
    byte_count: usize,
    base_file_count: usize,
    /// The files that are being loaded, outermost first.
    ancestors: Vec<Arc<Path>>,
}

impl<'a> FileLoader<'a> {
    /// `override_bytes` count toward [`MAX_INPUT_BYTES`].
    pub fn new(read_file: Option<FileReader<'a>>, override_bytes: usize) -> Self {
        Self { read_file, byte_count: override_bytes, base_file_count: 0, ancestors: Vec::new() }
    }

    /// Parses the YAML `text` of the file at `path`, and merges it into its base files.
    pub fn load_file(&mut self, path: &Path, text: &str) -> Result<MergedFile, ConfigError> {
        let path = Arc::<Path>::from(path);
        let locate = |line_number| Location { path: path.clone(), line_number };
        self.byte_count += text.len();
        if self.byte_count > MAX_INPUT_BYTES {
            let message = format!("an experiment file may have at most {MAX_INPUT_BYTES} bytes");
            return Err(locate(1).create_error("", message));
        }
        let document = parse_document(text.trim_start_matches('\u{feff}'))
            .map_err(|error| locate(error.line_number).create_error(&error.key, error.message))?;
        let locations = document.line_numbers.into_iter().map(|(key, line_number)| (key, locate(line_number)));
        let mut file = MergedFile { root: document.root, locations: locations.collect() };

        let (Some(read_file), Value::Section(root)) = (self.read_file, &mut file.root) else { return Ok(file) };
        let base_names = match root.shift_remove(EXTENDS_KEY) {
            None | Some(Value::Null) => return Ok(file),
            Some(Value::List(items)) => items,
            Some(value) => vec![value],
        };
        let location = file.locations.get(EXTENDS_KEY).cloned().unwrap_or_else(|| locate(1));
        let mut merged = MergedFile::default();
        self.ancestors.push(path);
        for name in base_names {
            merged.merge_file(self.load_base_file(&name, &location, read_file)?);
        }
        self.ancestors.pop();
        merged.merge_file(file);
        Ok(merged)
    }

    /// Loads the file `name`, which the `extends` key at `location` lists.
    fn load_base_file(
        &mut self,
        name: &Value,
        location: &Location,
        read_file: FileReader,
    ) -> Result<MergedFile, ConfigError> {
        let create_error = |message: String| location.create_error(EXTENDS_KEY, message);
        let path = match name {
            Value::Text(name) if !name.contains("://") => location.path.parent().unwrap_or(Path::new("")).join(name),
            _ => return Err(create_error("give the path of an experiment file, or a list of paths".into())),
        };
        if self.ancestors.iter().any(|ancestor| **ancestor == *path) {
            return Err(create_error(format!("{} extends itself", path.display())));
        }
        self.base_file_count += 1;
        if self.base_file_count > MAX_BASE_FILES {
            return Err(create_error(format!("there are over {MAX_BASE_FILES} base files, or they form a cycle")));
        }
        let text =
            read_file(&path).map_err(|error| create_error(format!("cannot read {}: {error}", path.display())))?;
        let file = self.load_file(&path, &text)?;
        if file.root.as_section().is_none() {
            return Err(create_error(format!("{} has no keys", path.display())));
        }
        Ok(file)
    }
}

impl MergedFile {
    /// Applies the values of `file`, as a `--set` of each would.
    fn merge_file(&mut self, file: Self) {
        if let Some(value) = file.root.find_value("pretrain.from") {
            discard_pretrain_settings(&mut self.root, value, &[]);
        }
        merge_value(&mut self.root, file.root, "", &mut self.locations);
        self.locations.extend(file.locations);
    }
}

/// Merges a section into `base` by key. Any other `value` replaces `base`, whose keys then leave `locations`.
fn merge_value(base: &mut Value, value: Value, key: &str, locations: &mut BTreeMap<String, Location>) {
    match value {
        Value::Section(entries) if base.as_section().is_some() || is_preset_shorthand(key, base) => {
            let section = convert_to_section(base, key);
            for (name, value) in entries {
                let entry_key = join_key(key, &name);
                merge_value(section.entry(name).or_default(), value, &entry_key, locations);
            }
        }
        value => {
            // `/` follows `.` in ASCII, so this range has exactly the keys inside `key`.
            let inner_keys = format!("{key}.")..format!("{key}/");
            locations.extract_if(inner_keys, |_, _| true).for_each(drop);
            *base = value;
        }
    }
}
