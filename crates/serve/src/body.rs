//! Reads request bodies within limits on time and memory.

use std::io::Read;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_ENCODING;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use futures::StreamExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::error::RequestError;

const READ_TIMEOUT: Duration = Duration::from_secs(30);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);
/// The number of bodies of the maximum size that can be received at once.
const BUFFERED_BODY_COUNT: usize = 16;

pub(crate) struct BodyReader {
    max_body_bytes: usize,
    /// One permit for each byte that incomplete bodies may still buffer.
    available_bytes: Semaphore,
}

impl BodyReader {
    pub fn new(max_body_bytes: usize) -> Self {
        let buffer_bytes = max_body_bytes.saturating_mul(BUFFERED_BODY_COUNT).min(Semaphore::MAX_PERMITS);
        Self { max_body_bytes, available_bytes: Semaphore::new(buffer_bytes) }
    }

    /// Returns the decompressed body. It no longer counts against the limit on buffers, so decode and drop it before
    /// the next `await`.
    pub async fn read_body(&self, headers: &HeaderMap, body: Body) -> Result<Vec<u8>, RequestError> {
        let mut chunks = body.into_data_stream();
        match timeout(READ_TIMEOUT, self.collect_chunks(&mut chunks)).await {
            Ok(Ok(bytes)) => self.decompress_body(headers, bytes),
            Ok(Err(error)) => {
                discard_chunks(chunks).await;
                Err(error)
            }
            Err(_) => Err(RequestError::BodyTimeout(READ_TIMEOUT)),
        }
    }

    async fn collect_chunks(&self, chunks: &mut BodyDataStream) -> Result<Vec<u8>, RequestError> {
        let mut bytes = Vec::new();
        let mut permit = self.available_bytes.try_acquire_many(0).expect("the semaphore is never closed");
        while let Some(chunk) = chunks.next().await.transpose().map_err(RequestError::ReadBody)? {
            if bytes.len() + chunk.len() > self.max_body_bytes {
                return Err(RequestError::BodyTooLarge(self.max_body_bytes));
            }
            let chunk_permit = self.available_bytes.try_acquire_many(chunk.len() as u32);
            permit.merge(chunk_permit.map_err(|_| RequestError::BodyBuffersFull)?);
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    fn decompress_body(&self, headers: &HeaderMap, bytes: Vec<u8>) -> Result<Vec<u8>, RequestError> {
        let encoding = headers.get(CONTENT_ENCODING).map(|value| value.as_bytes().to_ascii_lowercase());
        let decoder: Box<dyn Read> = match encoding.as_deref() {
            None | Some(b"identity") => return Ok(bytes),
            Some(b"gzip") => Box::new(MultiGzDecoder::new(bytes.as_slice())),
            Some(b"deflate") => Box::new(ZlibDecoder::new(bytes.as_slice())),
            Some(_) => return Err(RequestError::UnsupportedEncoding),
        };
        let mut decompressed = Vec::new();
        let read_limit = (self.max_body_bytes as u64).saturating_add(1);
        decoder.take(read_limit).read_to_end(&mut decompressed).map_err(RequestError::Decompress)?;
        if decompressed.len() > self.max_body_bytes {
            return Err(RequestError::BodyTooLarge(self.max_body_bytes));
        }
        Ok(decompressed)
    }
}

/// Reads the rest of a refused body. Otherwise a client that is still sending gets a TCP reset instead of the response.
pub(crate) async fn discard_chunks(mut chunks: BodyDataStream) {
    let _ = timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = chunks.next().await {} }).await;
}

#[cfg(test)]
mod tests {
    use std::assert_matches;
    use std::io::Write;

    use futures::{FutureExt, stream};

    use super::*;

    #[tokio::test]
    async fn incomplete_bodies_share_a_bounded_buffer() {
        let (reader, headers) = (BodyReader::new(100), HeaderMap::new());
        let mut stalled_reads = Vec::new();
        for _ in 0..BUFFERED_BODY_COUNT {
            let chunks = stream::iter([std::io::Result::Ok(vec![0_u8; 100])]).chain(stream::pending());
            let mut read = Box::pin(reader.read_body(&headers, Body::from_stream(chunks)));
            assert!(read.as_mut().now_or_never().is_none());
            stalled_reads.push(read);
        }
        assert_matches!(reader.read_body(&headers, "x".into()).await, Err(RequestError::BodyBuffersFull));
        stalled_reads.pop();
        assert_eq!(reader.read_body(&headers, "x".into()).await.unwrap(), b"x");
    }

    #[tokio::test]
    async fn the_size_limit_applies_after_decompression() {
        let headers = HeaderMap::from_iter([(CONTENT_ENCODING, "gzip".parse().unwrap())]);
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(&[b'A'; 1000]).unwrap();
        let compressed = encoder.finish().unwrap();
        let read_with_limit = async |limit| BodyReader::new(limit).read_body(&headers, compressed.clone().into()).await;
        assert_eq!(read_with_limit(1000).await.unwrap(), [b'A'; 1000]);
        assert_matches!(read_with_limit(999).await, Err(RequestError::BodyTooLarge(999)));
    }
}
