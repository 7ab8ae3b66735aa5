//! The directory tree of a directory or archive: which members are read, and the family and split of each.

use std::io;

use super::collector::{Collector, WarningKind};
use super::error::{Error, ParseResult};
use super::feature_files::{Content, is_feature_file};
use super::origin::{FileOrigin, is_hidden, may_contain_records};

pub struct DirectoryTree {
    root: FileOrigin,
    /// Whether all records are in one top-level directory, which is then treated as the root and not as a family.
    has_wrapper_directory: bool,
}

impl DirectoryTree {
    /// `input_name` is the name in messages, and `directory_name` the last component of the canonical path.
    pub fn from_directory(input_name: &str, directory_name: &str) -> DirectoryTree {
        DirectoryTree::new(FileOrigin::new(input_name.trim_end_matches('/')), directory_name, false)
    }

    pub fn from_archive<'a>(archive: &FileOrigin, member_paths: impl Iterator<Item = &'a str>) -> DirectoryTree {
        // `None` stands for a record file at the top level.
        let mut top_directories =
            member_paths.filter(|path| may_contain_records(path)).filter_map(|path| match path.split_once('/') {
                Some((directory, _)) => Some(Some(directory)),
                None => FileOrigin::new(path).has_record_extension().then_some(None),
            });
        let wrapper =
            top_directories.next().flatten().filter(|first| top_directories.all(|directory| directory == Some(first)));
        let mut root = FileOrigin { is_in_archive: true, ..archive.clone() };
        root.apply_directory_split(archive.stem());
        DirectoryTree::new(root, wrapper.unwrap_or(archive.stem()), wrapper.is_some())
    }

    /// A root whose name states a split sets that split, as a subdirectory does. Any other name is a family.
    fn new(mut root: FileOrigin, root_name: &str, has_wrapper_directory: bool) -> DirectoryTree {
        let is_split = root.apply_directory_split(root_name);
        root.root_family = Some(if is_split { "" } else { root_name }.to_owned());
        DirectoryTree { root, has_wrapper_directory }
    }

    /// Adds the member at the relative `path` to the input's feature files, if it is one.
    pub fn index_feature_file(
        &self,
        path: &str,
        collector: &mut Collector,
        load_content: impl FnOnce() -> io::Result<Content>,
    ) -> ParseResult {
        if is_feature_file(path, collector.options) && !path.split('/').any(is_hidden) {
            let name = self.format_member_name(path);
            let content = load_content().map_err(|cause| Error::in_file(&name, cause))?;
            collector.feature_files.add_file(name, content, collector.options);
        }
        Ok(())
    }

    /// Returns the origin of the member at the relative `path`, or `None` if it is skipped.
    pub fn resolve_member(&self, path: &str, collector: &mut Collector) -> ParseResult<Option<FileOrigin>> {
        let mut member = FileOrigin { name: self.format_member_name(path), ..self.root.clone() };
        if path.split('/').any(is_hidden) || is_feature_file(path, collector.options) {
            return Ok(None);
        }
        if !may_contain_records(path) {
            let message = "skipped because of its name; to read it, pass the file itself as an input";
            collector.emit_warning(WarningKind::FileSkipped, Error::in_file(&member.name, message))?;
            return Ok(None);
        }
        let directories = path.rsplit_once('/').into_iter().flat_map(|(directories, _)| directories.split('/'));
        for directory in directories.skip(usize::from(self.has_wrapper_directory)) {
            if !member.apply_directory_split(directory) {
                member.family.get_or_insert_with(|| directory.to_owned());
            }
        }
        Ok(Some(member))
    }

    /// Warns of the tree's feature files that no record has used, after all members were read.
    pub fn report_unused_feature_files(&self, collector: &mut Collector) -> ParseResult {
        collector.report_unused_feature_files(&self.format_member_name(""), |_| true)
    }

    /// Returns the name in messages of the member at the relative `path`.
    fn format_member_name(&self, path: &str) -> String {
        format!("{}/{path}", self.root.name)
    }
}
