//! Copies objects between S3 and local files, in constant memory.

use std::path::Path as FilePath;

use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};
use stemloop_core::error::format_error_chain;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Client, PART_BYTES, classify_error, create_client, is_missing_bucket};
use crate::backends::object_store_backend::parse_path;
use crate::error::Error;

/// S3's limit on the parts of one object.
const MAX_PART_COUNT: u64 = 10_000;

/// An S3 bucket that holds users' files. Unlike a [`Store`](crate::Store), it never has a whole object in memory.
pub struct S3Bucket {
    client: Client,
}

impl S3Bucket {
    /// Reads the `AWS_*` variables, without sending a request.
    pub fn open(name: &str) -> Result<Self, Error> {
        Ok(Self { client: create_client(name, Path::default())? })
    }

    /// Writes the object `key` to a new file at `path`. Returns `false`, and creates no file, if there is no such object.
    pub async fn download_file(&self, key: &str, path: &FilePath) -> Result<bool, Error> {
        let mut chunks = match self.client.get(&parse_path(key)?).await {
            Ok(response) => response.into_stream(),
            Err(error @ object_store::Error::NotFound { .. }) if !is_missing_bucket(&error) => return Ok(false),
            Err(error) => return Err(classify_error(&error)),
        };
        let mut file = File::create(path).await.map_err(convert_file_error)?;
        while let Some(chunk) = chunks.try_next().await.map_err(|error| classify_error(&error))? {
            file.write_all(&chunk).await.map_err(convert_file_error)?;
        }
        file.flush().await.map_err(convert_file_error)?;
        Ok(true)
    }

    /// Replaces the object `key` atomically with the content of `file`, whose position must be at its start.
    pub async fn upload_file(&self, key: &str, file: std::fs::File) -> Result<(), Error> {
        let path = parse_path(key)?;
        let size = file.metadata().map_err(convert_file_error)?.len();
        let part_size = size.div_ceil(MAX_PART_COUNT).max(PART_BYTES as u64);
        let mut file = File::from_std(file);
        if size <= part_size {
            let content = read_part(&mut file, size).await?;
            return self.client.put(&path, content.into()).await.map(drop).map_err(|error| classify_error(&error));
        }
        let mut upload = self.client.put_multipart(&path).await.map_err(|error| classify_error(&error))?;
        let result = send_parts(&mut *upload, &mut file, size, part_size).await;
        if result.is_err()
            && let Err(error) = upload.abort().await
        {
            tracing::warn!("cannot abort the upload of {key}: {}", format_error_chain(&classify_error(&error)));
        }
        result
    }
}

async fn send_parts(upload: &mut dyn MultipartUpload, file: &mut File, size: u64, part_size: u64) -> Result<(), Error> {
    for _ in 0..size.div_ceil(part_size) {
        let part = read_part(file, part_size).await?;
        upload.put_part(part.into()).await.map_err(|error| classify_error(&error))?;
    }
    upload.complete().await.map(drop).map_err(|error| classify_error(&error))
}

async fn read_part(file: &mut File, max_size: u64) -> Result<Vec<u8>, Error> {
    let mut part = Vec::with_capacity(max_size as usize);
    file.take(max_size).read_to_end(&mut part).await.map_err(convert_file_error)?;
    Ok(part)
}

#[derive(Debug, thiserror::Error)]
#[error("cannot access a temporary file")]
struct TemporaryFileError(#[source] std::io::Error);

fn convert_file_error(error: std::io::Error) -> Error {
    Error::rejected(TemporaryFileError(error))
}
