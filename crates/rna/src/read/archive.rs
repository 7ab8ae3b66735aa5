//! Zip and tar archives. All members are validated before the first is read, and none is extracted to its own path.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek};

use super::collector::Collector;
use super::directory::DirectoryTree;
use super::error::{Error, ParseResult};
use super::feature_files::Content;
use super::origin::{FileOrigin, may_contain_records};
use super::size_limit::{SizeBudget, SizeLimitedReader};

pub const OFFICE_FILE_MESSAGE: &str = "the file is a spreadsheet or an Office document; save the data as CSV";
const MAX_MEMBER_COUNT: usize = 1_000_000;

/// The function that reads the content of each member.
type MemberReader = fn(&mut dyn Read, &FileOrigin, &mut Collector) -> ParseResult;

pub fn read_zip(file: File, origin: &FileOrigin, collector: &mut Collector, read_member: MemberReader) -> ParseResult {
    let locate_error = |cause: io::Error| Error::in_file(&origin.name, cause);
    let mut zip = zip::ZipArchive::new(BufReader::new(file)).map_err(|cause| locate_error(cause.into()))?;
    if ["[Content_Types].xml", "mimetype"].iter().any(|name| zip.index_for_name(name).is_some()) {
        return Err(Error::in_file(&origin.name, OFFICE_FILE_MESSAGE).into());
    }
    let mut members = MemberList::new(&collector.size_budget);
    for index in 0..zip.len() {
        let entry = zip.by_index_raw(index).map_err(|cause| locate_error(cause.into()))?;
        let name = entry.name().map_err(|cause| locate_error(cause.into()))?;
        let path = members.validate_member(&name, entry.size()).map_err(locate_error)?;
        if entry.is_symlink() {
            return Err(locate_error(make_link_error(&path)).into());
        } else if entry.is_file() {
            members.files.push((path, index));
        }
    }

    let (tree, files) = members.into_sorted(origin);
    let budget = collector.size_budget.clone();
    for (path, index) in &files {
        tree.index_feature_file(path, collector, || {
            read_content(SizeLimitedReader::new(zip.by_index(*index)?, &budget))
        })?;
    }
    for (path, index) in files {
        if let Some(member) = tree.resolve_member(&path, collector)? {
            let entry = zip.by_index(index).map_err(|cause| Error::in_file(&member.name, cause))?;
            read_member(&mut SizeLimitedReader::new(entry, &collector.size_budget), &member, collector)?;
        }
    }
    tree.report_unused_feature_files(collector)
}

/// The members are copied to one temporary file, so that they can be read in path order.
pub fn read_tar(
    reader: &mut dyn Read,
    origin: &FileOrigin,
    collector: &mut Collector,
    read_member: MemberReader,
) -> ParseResult {
    let locate_error = |cause: io::Error| Error::in_file(&origin.name, cause);
    let mut members = MemberList::new(&collector.size_budget);
    let mut contents = spool_tar_members(reader, &mut members).map_err(locate_error)?;

    let (tree, files) = members.into_sorted(origin);
    for (path, (offset, size)) in &files {
        tree.index_feature_file(path, collector, || {
            contents.seek(io::SeekFrom::Start(*offset))?;
            read_content((&contents).take(*size))
        })?;
    }
    for (path, (offset, size)) in files {
        if let Some(member) = tree.resolve_member(&path, collector)? {
            contents.seek(io::SeekFrom::Start(offset)).map_err(locate_error)?;
            read_member(&mut (&contents).take(size), &member, collector)?;
        }
    }
    tree.report_unused_feature_files(collector)
}

fn read_content(mut reader: impl Read) -> io::Result<Content> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    Ok(Content::Bytes(bytes))
}

/// Concatenates the members' contents in a temporary file, and adds each one's offset and size to `members`.
fn spool_tar_members(reader: &mut dyn Read, members: &mut MemberList<(u64, u64)>) -> io::Result<File> {
    let mut contents = BufWriter::new(tempfile::tempfile()?);
    let mut offset = 0;
    let mut tar = tar::Archive::new(reader);
    for entry in tar.entries()? {
        let mut entry = entry?;
        let path = members.validate_member(&String::from_utf8_lossy(&entry.path_bytes()), entry.size())?;
        let entry_type = entry.header().entry_type();
        if entry_type.is_symlink() || entry_type.is_hard_link() {
            let target = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
            if escapes_root(&target) || may_contain_records(&path) {
                return Err(make_link_error(&path));
            }
        } else if !entry_type.is_dir() && !entry_type.is_pax_global_extensions() {
            let size = io::copy(&mut entry, &mut contents)?;
            if size != entry.size() {
                return Err(io::Error::other(format!("the archive is truncated in the member {path}")));
            }
            members.files.push((path, (offset, size)));
            offset += size;
        }
    }
    // Reading to the end verifies the gzip checksum, which follows the last member.
    io::copy(&mut tar.into_inner(), &mut io::sink())?;
    Ok(contents.into_inner()?)
}

/// An archive's regular files, each with the location of its content, and the totals over all members.
struct MemberList<Location> {
    files: Vec<(String, Location)>,
    member_count: usize,
    declared_bytes: u64,
    budget: SizeBudget,
}

impl<Location: Ord> MemberList<Location> {
    fn new(budget: &SizeBudget) -> Self {
        MemberList { files: Vec::new(), member_count: 0, declared_bytes: 0, budget: budget.clone() }
    }

    /// Checks a member's path and the limits, and returns the path normalized to `/` separators.
    fn validate_member(&mut self, path: &str, size: u64) -> io::Result<String> {
        self.member_count += 1;
        self.declared_bytes = self.declared_bytes.saturating_add(size);
        if escapes_root(path) {
            return Err(io::Error::other(format!("the member {path} is outside the archive's root directory")));
        }
        self.budget.check_size(self.declared_bytes)?;
        if self.member_count > MAX_MEMBER_COUNT {
            return Err(io::Error::other(format!("the archive has more than the limit of {MAX_MEMBER_COUNT} members")));
        }
        Ok(path.split(['/', '\\']).filter(|component| !matches!(*component, "" | ".")).collect::<Vec<_>>().join("/"))
    }

    /// Returns the archive's tree, and its files in the order of a directory traversal.
    fn into_sorted(mut self, origin: &FileOrigin) -> (DirectoryTree, Vec<(String, Location)>) {
        self.files.sort_by(|a, b| a.0.split('/').cmp(b.0.split('/')).then(a.1.cmp(&b.1)));
        (DirectoryTree::from_archive(origin, self.files.iter().map(|(path, _)| path.as_str())), self.files)
    }
}

fn escapes_root(path: &str) -> bool {
    let has_drive_letter = matches!(path.as_bytes(), [_, b':', b'/' | b'\\', ..]);
    has_drive_letter || path.starts_with(['/', '\\']) || path.split(['/', '\\']).any(|component| component == "..")
}

fn make_link_error(path: &str) -> io::Error {
    io::Error::other(format!("the member {path} is a link, which could point outside the archive's root directory"))
}
