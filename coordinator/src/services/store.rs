//! `StoreService`: access to the store for clients, and for workers that have no credentials or route of their own.

use bytes::{Bytes, BytesMut};
use futures::stream::{self, BoxStream, StreamExt};
use stemloop_core::Digest;
use stemloop_core::identifier::is_valid_identifier;
use stemloop_proto::store_service_server::StoreService;
use stemloop_proto::{
    DeleteObjectRequest, DeleteObjectResponse, GetObjectRequest, GetObjectResponse, GetStoreRequest, GetStoreResponse,
    ListObjectsRequest, ListObjectsResponse, PutObjectRequest, PutObjectResponse, parse_field, split_into_chunks,
};
use stemloop_store::layout::{
    self, ATTEMPTS, AUDIT, BLOBS, CHECKPOINTS, JOBS, LINEAGE, MODELS, NAMES, PREDICTIONS, PREFIXES, PREPARED, REGISTRY,
    RUNS, SAMPLE_PREDICTIONS, SHARDS, STAGES, USAGE,
};
use stemloop_store::{Store, is_dataset_blob};
use tonic::{Request, Response, Status, Streaming};

use super::RpcResult;
use crate::auth::{DataAccess, Principal, Role};
use crate::error::Error;

const MAX_OBJECT_BYTES: u64 = 2 << 30;

/// The top-level prefixes on which each role may perform an operation.
type Grants = [(Role, &'static [&'static str])];

const READ_GRANTS: &Grants = &[
    (
        Role::Viewer,
        &[
            ATTEMPTS,
            BLOBS,
            JOBS,
            LINEAGE,
            MODELS,
            NAMES,
            PREFIXES,
            PREPARED,
            REGISTRY,
            RUNS,
            SAMPLE_PREDICTIONS,
            SHARDS,
            STAGES,
            USAGE,
        ],
    ),
    (Role::Admin, &[AUDIT]),
    (Role::Submitter, &[PREDICTIONS]),
    (Role::Worker, &[BLOBS, CHECKPOINTS, PREDICTIONS, PREFIXES, SHARDS]),
];
const WRITE_GRANTS: &Grants = &[
    (Role::Submitter, &[BLOBS, PREDICTIONS, PREPARED, SHARDS]),
    (Role::Worker, &[BLOBS, CHECKPOINTS, PREDICTIONS, PREFIXES, SAMPLE_PREDICTIONS]),
];
const DELETE_GRANTS: &Grants = &[(Role::Worker, &[CHECKPOINTS, PREFIXES])];

pub(crate) struct StoreServiceImpl {
    pub store: Store,
    pub data_access: DataAccess,
}

#[tonic::async_trait]
impl StoreService for StoreServiceImpl {
    type GetObjectStream = BoxStream<'static, Result<GetObjectResponse, Status>>;

    async fn get_store(&self, request: Request<GetStoreRequest>) -> RpcResult<GetStoreResponse> {
        let principal = Principal::from_request(&request)?.name.unwrap_or_default();
        Ok(Response::new(GetStoreResponse { location: self.store.url().to_string(), principal }))
    }

    async fn get_object(&self, request: Request<GetObjectRequest>) -> RpcResult<Self::GetObjectStream> {
        let principal = Principal::from_request(&request)?;
        let path = request.into_inner().path;
        check_grant(&principal, &path, READ_GRANTS)?;
        let bytes = self.store.backend().get(&path).await.map_err(Error::from)?;
        let bytes = bytes.ok_or_else(|| Status::not_found(path.clone()))?;
        self.check_data_access(&principal, &path, &bytes).await?;
        let chunks = split_into_chunks(bytes);
        Ok(Response::new(stream::iter(chunks).map(|chunk| Ok(GetObjectResponse { chunk })).boxed()))
    }

    async fn list_objects(&self, request: Request<ListObjectsRequest>) -> RpcResult<ListObjectsResponse> {
        let principal = Principal::from_request(&request)?;
        let prefix = request.into_inner().prefix;
        check_grant(&principal, &prefix, READ_GRANTS)?;
        let objects = self.store.backend().list(&prefix).await.map_err(Error::from)?;
        Ok(Response::new(ListObjectsResponse { objects: objects.iter().map(Into::into).collect() }))
    }

    async fn put_object(&self, request: Request<Streaming<PutObjectRequest>>) -> RpcResult<PutObjectResponse> {
        let principal = Principal::from_request(&request)?;
        let mut parts = request.into_inner();
        let Some(PutObjectRequest { path, chunk, size }) = parts.message().await? else {
            return Err(Status::invalid_argument("the upload has no message"));
        };
        check_upload_path(&principal, &path)?;
        if size > MAX_OBJECT_BYTES {
            return Err(Status::invalid_argument(format!(
                "`size` must be at most {MAX_OBJECT_BYTES} bytes, got {size}"
            )));
        }
        let bytes = receive_object(chunk, parts, size).await?;
        // A truncated upload must not replace a valid object.
        if bytes.len() as u64 != size {
            return Err(Status::data_loss(format!(
                "the upload of {path} has {} bytes, and `size` is {size}",
                bytes.len()
            )));
        }
        let is_content_addressed = path.starts_with(BLOBS) || path.starts_with(SHARDS);
        if is_content_addressed && !path.ends_with(&format!("/{}", Digest::from_content(&bytes))) {
            return Err(Status::data_loss(format!("the digest of the uploaded bytes does not match {path}")));
        }
        let is_dataset = is_dataset_blob(&bytes);
        self.store.put_retained(&path, bytes).await.map_err(Error::from)?;
        if let Some((BLOBS, digest)) = path.split_once('/').filter(|_| is_dataset) {
            self.data_access.record_upload(&principal, parse_field("path", digest)?).await?;
        }
        Ok(Response::new(PutObjectResponse {}))
    }

    async fn delete_object(&self, request: Request<DeleteObjectRequest>) -> RpcResult<DeleteObjectResponse> {
        let principal = Principal::from_request(&request)?;
        let path = request.into_inner().path;
        check_grant(&principal, &path, DELETE_GRANTS)?;
        self.store.backend().delete(&path).await.map_err(Error::from)?;
        Ok(Response::new(DeleteObjectResponse {}))
    }
}

impl StoreServiceImpl {
    /// Applies the permission to read training data, if the object at `path` contains any.
    async fn check_data_access(&self, principal: &Principal, path: &str, bytes: &[u8]) -> Result<(), Status> {
        match path.split_once('/') {
            Some((BLOBS, digest)) if is_dataset_blob(bytes) => {
                self.data_access.check_dataset_read(principal, parse_field("path", digest)?).await
            }
            Some((SHARDS, shard)) => {
                let dataset = shard.split('/').next().unwrap_or_default();
                self.data_access.check_dataset_read(principal, parse_field("path", dataset)?).await
            }
            Some((SAMPLE_PREDICTIONS, file_name)) => {
                let stage = parse_field("path", file_name.trim_end_matches(".json"))?;
                self.data_access.check_sample_read(principal, stage).await
            }
            _ => Ok(()),
        }
    }
}

/// Concatenates the chunks of an upload. It stops reading once they exceed `expected_size`.
async fn receive_object(
    first_chunk: Bytes,
    mut parts: Streaming<PutObjectRequest>,
    expected_size: u64,
) -> Result<Bytes, Status> {
    let mut bytes = BytesMut::from(first_chunk);
    while bytes.len() as u64 <= expected_size
        && let Some(part) = parts.message().await?
    {
        bytes.extend_from_slice(&part.chunk);
    }
    Ok(bytes.freeze())
}

/// Also requires the layout's number of path segments, and that a cached preparation is the principal's own.
fn check_upload_path(principal: &Principal, path: &str) -> Result<(), Status> {
    check_grant(principal, path, WRITE_GRANTS)?;
    let is_nested = [CHECKPOINTS, PREDICTIONS, PREFIXES, SHARDS].iter().any(|directory| path.starts_with(directory));
    let expected_segment_count = if is_nested { 3 } else { 2 };
    let is_foreign_cache_entry =
        path.starts_with(PREPARED) && !path.starts_with(&layout::get_prepared_prefix(principal.name.as_deref()));
    if is_foreign_cache_entry || path.split('/').count() != expected_segment_count {
        return Err(create_permission_error(path));
    }
    Ok(())
}

fn check_grant(principal: &Principal, path: &str, grants: &Grants) -> Result<(), Status> {
    let prefix = path.split('/').next().unwrap_or_default();
    // A prediction uploads many shards, whose audit records are then counted as one.
    principal.audit.set_target(if prefix == PREDICTIONS { prefix } else { path });
    let is_granted = grants.iter().any(|(role, prefixes)| principal.role.includes(*role) && prefixes.contains(&prefix));
    let is_permitted = is_granted && (prefix != PREDICTIONS || can_access_prediction(principal, path));
    if is_permitted && path.split('/').all(is_valid_identifier) { Ok(()) } else { Err(create_permission_error(path)) }
}

/// A submitter has access only to its own prediction objects. Workers and admins have access to all.
fn can_access_prediction(principal: &Principal, path: &str) -> bool {
    let is_owner = |name| path.starts_with(&format!("{}/", layout::get_prediction_directory(name)));
    principal.role.includes(Role::Worker) || principal.name.as_deref().is_some_and(is_owner)
}

fn create_permission_error(path: &str) -> Status {
    Status::permission_denied(format!("{path} is not for clients"))
}
