//! The metadata that a file's path implies: its family, its split, and whether it is expected to contain records.

use super::split_name;
use crate::Split;

const FASTA_EXTENSIONS: [&str; 6] = ["fa", "fasta", "fna", "fas", "afa", "a2m"];
/// The extensions of the other record formats.
const RECORD_EXTENSIONS: [&str; 13] =
    ["ct", "bpseq", "dbn", "db", "dot", "fold", "st", "sta", "sto", "stk", "stockholm", "seed", "jsonl"];
/// Extensions that files without records also have, so that only the content can decide.
const GENERIC_EXTENSIONS: [&str; 11] = ["csv", "tsv", "tab", "txt", "", "zip", "tar", "tgz", "ndjson", "parquet", "pq"];

/// A file's name, and the metadata from its enclosing directories and archive.
#[derive(Clone, Default)]
pub struct FileOrigin {
    /// The file's name in messages.
    pub name: String,
    /// The name of the outermost subdirectory that does not state a split.
    pub family: Option<String>,
    /// The split of the innermost directory whose name states one.
    pub split: Option<Split>,
    /// Whether `split` comes from one word of a longer name.
    pub is_split_inferred: bool,
    /// For a member of a directory or archive, the family of the top-level files, which may be empty.
    pub root_family: Option<String>,
    pub is_in_archive: bool,
}

impl FileOrigin {
    pub fn new(name: &str) -> FileOrigin {
        FileOrigin { name: name.to_owned(), ..FileOrigin::default() }
    }

    /// Whether the file is a member of a directory or archive, instead of an input itself.
    pub fn is_member(&self) -> bool {
        self.root_family.is_some()
    }

    /// Takes the split that the name of an enclosing directory states. Returns whether it states one.
    pub fn apply_directory_split(&mut self, directory_name: &str) -> bool {
        let Some(split) = split_name::infer_from_directory(directory_name) else { return false };
        self.split = Some(split);
        self.is_split_inferred = directory_name.parse::<Split>().is_err();
        true
    }

    /// The file name without its directory, its extension and any `.gz` suffix.
    pub fn stem(&self) -> &str {
        self.split_extension().0
    }

    /// The lowercase extension before any `.gz` suffix.
    pub fn extension(&self) -> String {
        self.split_extension().1.to_ascii_lowercase()
    }

    /// Returns this file's directory followed by `stem`, which identifies the files `stem.*` next to it.
    pub fn make_sibling_key(&self, stem: &str) -> String {
        format!("{}{stem}", self.name.trim_end_matches(|symbol| symbol != '/'))
    }

    pub fn has_fasta_extension(&self) -> bool {
        FASTA_EXTENSIONS.contains(&self.extension().as_str())
    }

    /// Whether the extension is specific to a record format, so that unrecognized content is an error.
    pub fn has_record_extension(&self) -> bool {
        RECORD_EXTENSIONS.contains(&self.extension().as_str()) || self.has_fasta_extension()
    }

    /// Returns the family that the path implies for the record `id`. bpRNA and ArchiveII distribute all families in one
    /// directory, and encode the family in each record's name.
    pub fn infer_family(&self, id: &str) -> Option<String> {
        let directory_family = self.family.as_deref().or(self.root_family.as_deref());
        let name_family = match id.strip_prefix("bpRNA_").and_then(|rest| rest.split_once('_')) {
            Some((source, number)) if self.family.is_none() && number.parse::<u32>().is_ok() => Some(source),
            _ if directory_family.is_some_and(|name| name.eq_ignore_ascii_case("archiveII")) => {
                self.stem().split_once('_').map(|(family, _)| family)
            }
            _ => None,
        };
        name_family.or(directory_family).filter(|family| !family.is_empty()).map(str::to_owned)
    }

    fn split_extension(&self) -> (&str, &str) {
        let file_name = self.name.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        match file_name.rsplit_once('.') {
            Some((rest, suffix)) if suffix.eq_ignore_ascii_case("gz") => rest.rsplit_once('.').unwrap_or((rest, "")),
            parts => parts.unwrap_or((file_name, "")),
        }
    }
}

/// Whether the member at `path` is read, judging only by its name.
pub fn may_contain_records(path: &str) -> bool {
    let file = FileOrigin::new(path);
    let is_documentation = ["readme", "license", "licence"].contains(&file.stem().to_ascii_lowercase().as_str());
    let is_data = file.has_record_extension() || GENERIC_EXTENSIONS.contains(&file.extension().as_str());
    is_data && !is_documentation && !path.split('/').any(is_hidden)
}

/// Whether `name` is a dotfile, or a metadata file of macOS, Windows or Microsoft Office.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with("~$") || matches!(name, "__MACOSX" | "Thumbs.db")
}
