//! The destination of `--output`: a file or an S3 object, which is replaced only once its whole content is known.

use std::fs::File;
use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stemloop_store::{S3Bucket, StoreUrl};

use crate::exit_code::ExitCode;
use crate::output_file::{FileFormat, check_output_path, copy_to_output_file};

pub enum OutputDestination {
    File(PathBuf),
    S3 { bucket: S3Bucket, key: String },
}

impl OutputDestination {
    /// Fails if `location` cannot hold a file of `format`. Call it before the work starts.
    pub fn open(location: &Path, format: FileFormat) -> Result<Self> {
        let Some(url) = location.to_str().filter(|text| text.contains("://")) else {
            check_output_path(location, format)?;
            return Ok(Self::File(location.to_owned()));
        };
        match url.parse()? {
            StoreUrl::S3 { bucket, prefix } if !prefix.is_empty() && !url.ends_with('/') => {
                Ok(Self::S3 { bucket: S3Bucket::open(&bucket)?, key: prefix })
            }
            _ => {
                Err(ExitCode::InvalidInput.into_error(format!("--output must be a path or s3://bucket/key, got {url}")))
            }
        }
    }

    /// Creates the file that holds the content until it is complete. It has no name, so a killed process leaves nothing.
    pub fn create_spool_file(&self) -> Result<File> {
        // The destination's file system has space for the content, which the temporary directory may not.
        let directory = match self {
            Self::File(path) if path.is_file() || !path.exists() => {
                std::path::absolute(path)?.parent().map(Path::to_owned)
            }
            _ => None,
        };
        let file = directory.and_then(|directory| tempfile::tempfile_in(directory).ok());
        file.map_or_else(tempfile::tempfile, Ok).context("cannot create a temporary file")
    }

    /// Replaces the destination's content with that of `spool_file`.
    pub async fn commit_content(&self, mut spool_file: File) -> Result<()> {
        match self {
            Self::File(path) => copy_to_output_file(path, &mut spool_file),
            Self::S3 { bucket, key } => {
                spool_file.rewind()?;
                bucket.upload_file(key, spool_file).await.with_context(|| format!("cannot write the object {key}"))
            }
        }
    }
}
