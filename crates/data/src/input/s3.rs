//! Downloads an `s3://` source. The S3 client retries transient failures.

use futures::{StreamExt, TryStreamExt};
use stemloop_store::{ObjectMeta, S3Bucket, Store, StoreUrl};

use super::Input;
use crate::error::{Error, SourceError};

const MAX_CONCURRENT_DOWNLOADS: usize = 16;

/// Downloads the object at `location`, or else every object under it.
pub async fn download_objects(location: &str) -> Result<Input, Error> {
    let StoreUrl::S3 { bucket, prefix } = location.parse()? else { unreachable!("the scheme of `location` is s3") };
    let store = Store::open(StoreUrl::S3 { bucket: bucket.clone(), prefix: String::new() })?;
    let bucket = S3Bucket::open(&bucket)?;
    let input = Input::create_temporary(location.to_owned(), &prefix)?;
    if !prefix.is_empty() && bucket.download_file(&prefix, &input.path).await? {
        return Ok(input);
    }

    let mut objects = store.backend().list(&prefix).await?;
    // Some tools mark a directory with an empty object.
    objects.retain(|object| object.size > 0);
    if objects.is_empty() {
        return Err(SourceError::EmptyPrefix(location.to_owned()).into());
    }
    input.check_download_size(objects.iter().map(|object| object.size).sum())?;

    let download_object = async |object: &ObjectMeta| {
        // An object's path has no empty, `.` or `..` components, so `file_path` is inside `input.path`.
        let file_path = input.path.join(object.path[prefix.len()..].trim_start_matches('/'));
        tokio::fs::create_dir_all(file_path.parent().unwrap_or(&input.path)).await.map_err(Error::TemporaryFile)?;
        Ok::<_, Error>(bucket.download_file(&object.path, &file_path).await?)
    };
    let mut downloads = futures::stream::iter(&objects).map(download_object).buffer_unordered(MAX_CONCURRENT_DOWNLOADS);
    while downloads.try_next().await?.is_some() {}
    drop(downloads);
    Ok(input)
}
