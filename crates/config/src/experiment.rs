//! The experiment file as a whole.

use std::io;
use std::path::Path;

use stemloop_core::run_options::RunOptions;
use stemloop_core::sweep::Sweep;

use crate::error::{ConfigError, LoadError};
use crate::extends::EXTENDS_KEY;
use crate::node::Node;
use crate::sections::pipeline::{PipelineConfig, PipelineSection, read_pipeline};
use crate::sections::run_options::RunSection;
use crate::source_map::{SourceMap, read_limited_text, read_text};
use crate::sweep::expand_sweep;

/// A validated experiment file, with its overrides applied, its sweep expanded and every default filled in.
#[derive(Clone, Debug)]
pub struct ExperimentFile {
    /// The `name` key. The default is the stem of the file name if that is a valid identifier, else `experiment`.
    pub name: String,
    /// The settings that do not affect any weight: gates, registration, notifications and resources.
    pub options: RunOptions,
    /// The `tags` key, without duplicates. Tags do not affect the run ID.
    pub tags: Vec<String>,
    /// The trials, if the file has a `sweep` section.
    pub sweep: Option<Sweep>,
    /// One pipeline, or those of the sweep in the order of [`Sweep::get_pipeline_index`].
    pub pipelines: Vec<PipelineConfig>,
    /// The locations of the keys. Each pipeline has its own map, which includes the keys that its trial sets.
    pub source_map: SourceMap,
}

impl ExperimentFile {
    /// Reads the file at `path`, and the files that it extends. See [`Self::parse`].
    pub fn load(path: &Path, overrides: &[String]) -> Result<Self, LoadError> {
        Ok(Self::parse_with_base_files(path, &read_text(path)?, overrides, &read_limited_text)?)
    }

    /// Parses the YAML `text`, and applies the `key=value` `overrides` in order. `path` appears in errors, and the
    /// paths in `text` are relative to it. It reads no file, so `extends` is an error.
    pub fn parse(path: &Path, text: &str, overrides: &[String]) -> Result<Self, ConfigError> {
        Self::parse_with_base_files(path, text, overrides, &|_| Err(io::Error::other("the experiment is not a file")))
    }

    /// Like [`Self::parse`], but `read_file` returns the text of each file in `extends`.
    pub fn parse_with_base_files(
        path: &Path,
        text: &str,
        overrides: &[String],
        read_file: &dyn Fn(&Path) -> io::Result<String>,
    ) -> Result<Self, ConfigError> {
        let source_map = SourceMap::parse(path, text, overrides, Some(read_file))?;
        let root = Node::from_root(&source_map);
        // The two halves are deserialized separately, since a sweep may supply pipeline settings that the file lacks.
        let known_keys = [root.list_declared_keys::<PipelineSection>(), root.list_declared_keys::<RunSection>()];
        root.check_keys(&known_keys.concat())?;

        let mut run_section: RunSection = root.deserialize_declared_keys()?;
        if run_section.extends.is_some() || source_map.find_override(EXTENDS_KEY).is_some() {
            return Err(root.get(EXTENDS_KEY).create_error("can be set only in a file"));
        }
        let tags = run_section.take_tags(&root)?;
        let sweep_section = run_section.sweep.take();
        let name = run_section.resolve_name(path);
        let options = run_section.resolve_options(&root)?;
        let (sweep, pipelines) = match sweep_section {
            Some(section) => {
                expand_sweep(section, &root.get("sweep")).map(|(sweep, pipelines)| (Some(sweep), pipelines))?
            }
            None => (None, vec![read_pipeline(&source_map)?]),
        };
        Ok(Self { name, options, tags, sweep, pipelines, source_map })
    }
}
