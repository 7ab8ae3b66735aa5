//! Traverses an input, which may be a directory, gzip, zip or tar, and passes each file to its reader.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::ops::Range;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use walkdir::WalkDir;

use super::collector::{Collector, WarningKind};
use super::directory::DirectoryTree;
use super::error::{Error, ParseResult};
use super::feature_files::Content;
use super::origin::{FileOrigin, is_hidden};
use super::size_limit::{SizeBudget, SizeLimitedReader};
use super::{archive, detect, parquet};

/// The maximum compression ratio of a deflate stream.
const MAX_DEFLATE_RATIO: u64 = 1032;
/// The location of the magic number in a tar header.
const TAR_MAGIC_RANGE: Range<usize> = 257..262;

pub fn read_directory(directory: &Path, name: &str, collector: &mut Collector) -> ParseResult {
    let directory_name =
        directory.canonicalize().ok().and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
    let tree = DirectoryTree::from_directory(name, &directory_name.unwrap_or_default());
    if collector.options.reads_features() {
        visit_files(directory, name, |path, relative_path| {
            tree.index_feature_file(relative_path, collector, || Ok(Content::Path(path.to_owned())))
        })?;
    }
    visit_files(directory, name, |path, relative_path| match tree.resolve_member(relative_path, collector)? {
        Some(member) => read_file(path, &member, collector),
        None => Ok(()),
    })?;
    tree.report_unused_feature_files(collector)
}

/// Reads a file that is an input itself, with the feature files next to it.
pub fn read_single_file(path: &Path, origin: &FileOrigin, collector: &mut Collector) -> ParseResult {
    collector.feature_files.add_siblings(path, origin, collector.options);
    read_file(path, origin, collector)?;
    // The other files of the directory may belong to other inputs.
    let own_key = origin.make_sibling_key(origin.stem());
    collector.report_unused_feature_files(&own_key, |key| key == own_key)
}

/// Calls `visit` with the path and the relative path of each file below `directory` that is not hidden, in order.
fn visit_files(directory: &Path, name: &str, mut visit: impl FnMut(&Path, &str) -> ParseResult) -> ParseResult {
    let walker = WalkDir::new(directory).min_depth(1).follow_links(true).sort_by_file_name();
    for entry in walker.into_iter().filter_entry(|entry| !is_hidden(&entry.file_name().to_string_lossy())) {
        let entry = entry.map_err(|cause| Error::in_file(name, cause))?;
        if entry.file_type().is_file() {
            visit(entry.path(), &entry.path().strip_prefix(directory).unwrap_or(entry.path()).to_string_lossy())?;
        }
    }
    Ok(())
}

fn read_file(path: &Path, origin: &FileOrigin, collector: &mut Collector) -> ParseResult {
    let mut file =
        open_within_limit(path, &collector.size_budget).map_err(|cause| Error::in_file(&origin.name, cause))?;
    read_stream(&mut file, origin, collector)
}

pub fn read_stream(reader: &mut dyn Read, origin: &FileOrigin, collector: &mut Collector) -> ParseResult {
    let locate_error = |cause| Error::in_file(&origin.name, cause);
    let (file_type, reader) = detect_file_type(BufReader::new(reader)).map_err(locate_error)?;
    let (file_type, mut reader): (FileType, Box<dyn Read>) = match file_type {
        FileType::Gzip => {
            let decompressed = SizeLimitedReader::new(MultiGzDecoder::new(reader), &collector.size_budget);
            let (file_type, reader) = detect_file_type(BufReader::new(decompressed)).map_err(locate_error)?;
            (file_type, Box::new(reader))
        }
        file_type => (file_type, Box::new(reader)),
    };
    match file_type {
        FileType::Text => detect::read_text(&mut reader, origin, collector),
        FileType::Zip | FileType::Tar if origin.is_in_archive => {
            let warning = Error::in_file(&origin.name, "skipped: nested archives are not supported");
            collector.emit_warning(WarningKind::FileSkipped, warning)
        }
        FileType::Zip => {
            archive::read_zip(spool_to_file(&mut reader).map_err(locate_error)?, origin, collector, read_stream)
        }
        FileType::Tar => archive::read_tar(&mut reader, origin, collector, read_stream),
        FileType::Parquet => parquet::read_file(spool_to_file(&mut reader).map_err(locate_error)?, origin, collector),
        FileType::Gzip => Err(Error::in_file(&origin.name, "the file is compressed twice; decompress it first").into()),
        FileType::Unsupported(message) => Err(Error::in_file(&origin.name, message).into()),
    }
}

/// Opens a file. Decompression is much faster than parsing, so a gzip file that could exceed the limit is measured
/// first.
fn open_within_limit(path: &Path, budget: &SizeBudget) -> io::Result<File> {
    let mut file = File::open(path)?;
    if file.metadata()?.len().saturating_mul(MAX_DEFLATE_RATIO) > budget.limit_bytes() {
        let mut decompressed = MultiGzDecoder::new(&file).take(budget.limit_bytes().saturating_add(1));
        // An error means that the file is not gzip or is corrupt, which `read_stream` handles.
        if let Ok(size) = io::copy(&mut decompressed, &mut io::sink()) {
            budget.check_size(size)?;
        }
        file.rewind()?;
    }
    Ok(file)
}

enum FileType {
    Text,
    Gzip,
    Zip,
    Tar,
    Parquet,
    /// A recognized type that cannot be read, with its error message.
    Unsupported(&'static str),
}

/// Detects the file type from magic numbers. The returned reader yields the whole stream, including the bytes examined.
fn detect_file_type(mut reader: impl Read) -> io::Result<(FileType, impl Read)> {
    let mut prefix = Vec::new();
    // A tar header has a NUL before any line break. One line of text therefore suffices, and reading a pipe does not
    // block for more.
    while prefix.len() < TAR_MAGIC_RANGE.end && (prefix.last() != Some(&b'\n') || prefix.contains(&0)) {
        if reader.by_ref().take(1).read_to_end(&mut prefix)? == 0 {
            break;
        }
    }
    let file_type = match prefix.as_slice() {
        [0x1f, 0x8b, ..] => FileType::Gzip,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => FileType::Zip,
        // The magic number, then the first byte of a Thrift structure.
        [b'P', b'A', b'R', b'1', 0x15, ..] => FileType::Parquet,
        _ if prefix.get(TAR_MAGIC_RANGE) == Some(b"ustar") && prefix.contains(&0) => FileType::Tar,
        [b'B', b'Z', b'h', b'1'..=b'9', ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            FileType::Unsupported("bzip2, xz and zstd are not supported; decompress the file, or use gzip")
        }
        [0xd0, 0xcf, 0x11, 0xe0, ..] => FileType::Unsupported(archive::OFFICE_FILE_MESSAGE),
        _ => FileType::Text,
    };
    Ok((file_type, Cursor::new(prefix).chain(reader)))
}

/// Copies a stream to a temporary file. Zip and Parquet need a seekable file, because their index is at the end.
fn spool_to_file(reader: &mut dyn Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(reader, &mut file)?;
    file.rewind()?;
    Ok(file)
}
