//! The values of a file with its overrides applied, and the location at which each was set.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{ConfigError, LoadError};
use crate::extends::{FileLoader, FileReader, Location, MAX_INPUT_BYTES, MergedFile};
use crate::overrides::{Override, SetError, apply_argument, set_value};
use crate::value::{Value, is_within};

/// Maps each dotted key to the line, `--set` argument or sweep trial that set it. Cloning it is cheap.
#[derive(Clone, Debug)]
pub struct SourceMap {
    path: PathBuf,
    locations: Arc<BTreeMap<String, Location>>,
    /// The values of the file and its base files, with `overrides` applied.
    root: Arc<Value>,
    overrides: Vec<Override>,
}

/// Reads a file, stopping just after [`MAX_INPUT_BYTES`] so that [`SourceMap::parse`] rejects a larger one.
pub(crate) fn read_limited_text(path: &Path) -> io::Result<String> {
    io::read_to_string(File::open(path)?.take((MAX_INPUT_BYTES + char::MAX_LEN_UTF8) as u64))
}

/// Reads the file that a command names.
pub(crate) fn read_text(path: &Path) -> Result<String, LoadError> {
    read_limited_text(path).map_err(|source| LoadError::Read { path: path.to_owned(), source })
}

impl SourceMap {
    /// Returns the path of the file, as given to `parse` or `load`.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Iterates over the paths of the file and of the base files that supply its keys. A path may be repeated.
    pub fn list_files(&self) -> impl Iterator<Item = &Path> {
        std::iter::once(&*self.path).chain(self.locations.values().map(|location| &*location.path))
    }

    /// Creates an error at the location that set `key`, or else its nearest parent.
    pub fn create_error(&self, key: &str, message: impl Into<String>) -> ConfigError {
        ConfigError { location: self.find_location(key), key: key.to_owned(), message: message.into() }
    }

    /// Whether the file or an override sets `key`, or any key inside it, to a value other than `null`.
    pub fn is_set(&self, key: &str) -> bool {
        self.root.find_value(key).is_some_and(has_content)
    }

    /// Makes the path that `key` was set to relative to the working directory. A path in a file is relative to that
    /// file. A path from the command line, a URL and `-` are returned unchanged.
    pub fn resolve_location(&self, key: &str, location: &str) -> String {
        if !is_local_path(location) {
            return location.to_owned();
        }
        self.find_base_directory(key).join(location).to_string_lossy().into_owned()
    }

    /// Parses the YAML `text` of the file at `path`, and applies the `key=value` `arguments` in order. `read_file`
    /// supplies the files in `extends`; it is `None` if the format has no such key.
    pub(crate) fn parse(
        path: &Path,
        text: &str,
        arguments: &[String],
        read_file: Option<FileReader>,
    ) -> Result<Self, ConfigError> {
        let mut loader = FileLoader::new(read_file, arguments.iter().map(String::len).sum());
        let MergedFile { mut root, locations } = loader.load_file(path, text)?;
        let mut overrides = Vec::new();
        for argument in arguments {
            overrides.push(apply_argument(&mut root, argument, &overrides)?);
        }
        Ok(Self { path: path.to_owned(), locations: Arc::new(locations), root: Arc::new(root), overrides })
    }

    /// Returns the directory to which a path at `key` is relative; empty for the working directory.
    pub(crate) fn find_base_directory(&self, key: &str) -> &Path {
        if let Some(found) = self.find_override(key) {
            return &found.base_directory;
        }
        self.find_file_location(key).map_or(&*self.path, |location| &location.path).parent().unwrap_or(Path::new(""))
    }

    pub(crate) fn root(&self) -> &Value {
        &self.root
    }

    pub(crate) fn overrides(&self) -> &[Override] {
        &self.overrides
    }

    /// Sets `value` at the key of `new_override`. Clones of this map are unaffected.
    pub(crate) fn apply_override(&mut self, new_override: Override, value: Value) -> Result<(), SetError> {
        set_value(Arc::make_mut(&mut self.root), &new_override.key, value, &self.overrides)?;
        self.overrides.push(new_override);
        Ok(())
    }

    /// Removes the top-level section `name`. Clones of this map are unaffected.
    pub(crate) fn remove_section(&mut self, name: &str) {
        if let Value::Section(root) = Arc::make_mut(&mut self.root) {
            root.shift_remove(name);
        }
    }

    /// Returns the last override that set `key` or a section that contains it.
    pub(crate) fn find_override(&self, key: &str) -> Option<&Override> {
        self.overrides.iter().rfind(|candidate| is_within(key, &candidate.key))
    }

    /// Returns the [`ConfigError::location`] of `key`.
    pub fn find_location(&self, key: &str) -> String {
        // A section that the file lacks was created by an override of a key inside it.
        let find_inner_override = || {
            let inner_override = self.overrides.iter().find(|candidate| is_within(&candidate.key, key));
            inner_override.filter(|_| !self.locations.contains_key(key))
        };
        if let Some(found) = self.find_override(key).or_else(find_inner_override) {
            return found.location.clone();
        }
        self.find_file_location(key).map_or_else(|| format!("{}:1", self.path.display()), Location::to_string)
    }

    /// Returns the line that sets `key`, or else its nearest parent.
    fn find_file_location(&self, key: &str) -> Option<&Location> {
        let mut ancestors = std::iter::successors(Some(key), |key| key.rsplit_once('.').map(|(parent, _)| parent));
        ancestors.find_map(|ancestor| self.locations.get(ancestor))
    }
}

/// Whether `location` is neither a URL nor standard input.
pub(crate) fn is_local_path(location: &str) -> bool {
    !location.contains("://") && location != "-"
}

fn has_content(value: &Value) -> bool {
    value.as_section().map_or(!value.is_null_or_blank(), |section| section.values().any(has_content))
}
