//! Validates and writes the files that a command's flags name.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Cursor, ErrorKind, Read, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::exit_code::ExitCode;

/// Extensions that imply a format. Any other suffix, such as `.v2` or `.tmp`, is only part of the name.
const FORMAT_EXTENSIONS: &str = "7z arrow bpseq bz2 ckpt csv ct dbn docx fa fasta gguf gif gz h5 hdf5 htm html jpeg jpg \
    json jsonl keras markdown md msgpack ndjson npy npz onnx parquet pb pdf pickle pkl png pt pt2 pth rst safetensors \
    sto svg tar tflite tgz toml tsv xls xlsx xml xz yaml yml zip zst";
/// Linux's limit on the symbolic links in one path.
const MAX_SYMLINKS: usize = 40;

/// The format of an output file.
#[derive(Clone, Copy, PartialEq)]
pub enum FileFormat {
    Csv,
    Html,
    Markdown,
    /// Records in a format with these extensions.
    Records(&'static [&'static str]),
    Safetensors,
    Xml,
    Yaml,
}

impl FileFormat {
    /// The first extension is the usual one.
    fn get_extensions(self) -> &'static [&'static str] {
        match self {
            Self::Csv => &["csv"],
            Self::Html => &["html", "htm"],
            Self::Markdown => &["md", "markdown"],
            Self::Records(extensions) => extensions,
            Self::Safetensors => &["safetensors"],
            Self::Xml => &["xml"],
            Self::Yaml => &["yaml", "yml"],
        }
    }
}

/// Fails if `path` cannot be a file, or has another format's extension. Call it before the work starts.
pub fn check_output_path(path: &Path, format: FileFormat) -> Result<()> {
    let reject =
        |reason: &str| Err(ExitCode::InvalidInput.into_error(format!("cannot write {}: {reason}", path.display())));
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let expected = format.get_extensions();
    let implies_format = FORMAT_EXTENSIONS.split(' ').any(|known| known == extension)
        || format == FileFormat::Safetensors && extension == "txt";
    if implies_format && !expected.contains(&extension.as_str()) {
        let alternative = if matches!(format, FileFormat::Records(_)) { ", or another --format" } else { "" };
        return reject(&format!(
            "`.{extension}` is the extension of another format; use `.{}`{alternative}",
            expected[0]
        ));
    }
    match resolve_symlinks(path) {
        Ok(_) if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") => reject("it is a directory"),
        Ok(_) => Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound => reject("its directory does not exist"),
        Err(error) => reject(&error.to_string()),
    }
}

/// Writes through symbolic links, hard links, pipes and devices. An ordinary file is replaced atomically, so a
/// failure leaves it unchanged.
pub fn write_output_file(path: &Path, bytes: &[u8]) -> Result<()> {
    copy_to_output_file(path, &mut Cursor::new(bytes))
}

/// Like [`write_output_file`], with the whole of `content`.
pub fn copy_to_output_file(path: &Path, content: &mut (impl Read + Seek)) -> Result<()> {
    // The cause becomes text, since a `BrokenPipe` source would count as standard output's, which exits 0.
    write_content(path, content)
        .map_err(|error| ExitCode::Failed.into_error(format!("cannot write {}: {error}", path.display())))
}

fn write_content(path: &Path, content: &mut (impl Read + Seek)) -> io::Result<()> {
    let target = resolve_symlinks(path)?;
    if is_file_descriptor(&target) {
        // Whoever opened the descriptor has already chosen whether to truncate.
        return copy_content(content, &OpenOptions::new().append(true).open(target)?);
    }
    let file = match OpenOptions::new().write(true).open(&target) {
        Err(error) if error.kind() == ErrorKind::NotFound => return replace_file(&target, content, None),
        result => result?,
    };
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return copy_content(content, &file);
    }
    if metadata.nlink() == 1 {
        use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
        match replace_file(&target, content, Some(&file)) {
            // The directory is read-only, the file has another owner, or it is a mount point.
            Err(error) if matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy) => {}
            result => return result,
        }
    }
    file.set_len(0)?;
    copy_content(content, &file)
}

fn copy_content(content: &mut (impl Read + Seek), mut file: &File) -> io::Result<()> {
    content.rewind()?;
    io::copy(content, &mut file).map(drop)
}

/// Renames a complete temporary file to `target`, with the owner and mode of `existing_file`.
fn replace_file(target: &Path, content: &mut (impl Read + Seek), existing_file: Option<&File>) -> io::Result<()> {
    let mode = if existing_file.is_some() { 0o600 } else { 0o666 };
    let directory = target.parent().unwrap_or(target);
    let file = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(directory)?;
    if let Some(metadata) = existing_file.map(File::metadata).transpose()? {
        std::os::unix::fs::fchown(file.as_file(), Some(metadata.uid()), Some(metadata.gid()))?;
        file.as_file().set_permissions(metadata.permissions())?;
    }
    copy_content(content, file.as_file())?;
    file.as_file().sync_all()?;
    file.persist(target)?;
    Ok(())
}

/// Like [`Path::canonicalize`], but the last component need not exist, and a file descriptor is not followed.
fn resolve_symlinks(path: &Path) -> io::Result<PathBuf> {
    let mut target = std::path::absolute(path)?;
    for _ in 0..MAX_SYMLINKS {
        let (Some(directory), Some(name)) = (target.parent(), target.file_name()) else { return Ok(target) };
        let directory = directory.canonicalize()?;
        target = directory.join(name);
        if is_file_descriptor(&target) || !target.is_symlink() {
            return Ok(target);
        }
        target = directory.join(target.read_link()?);
    }
    Err(io::Error::other(format!("it has more than {MAX_SYMLINKS} levels of symbolic links")))
}

/// `/dev/stdout` and a shell's `>(command)` resolve to such a path.
fn is_file_descriptor(resolved_path: &Path) -> bool {
    resolved_path.starts_with("/proc") || resolved_path.starts_with("/dev/fd")
}
