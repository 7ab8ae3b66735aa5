//! The responses of the HTTP handlers.

use axum::Extension;
use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tonic::{Code, Status};

use crate::error::{Error, convert_store_error};
use crate::tasks::run_blocking;

pub(super) type HttpResult = Result<Response, HttpError>;

/// The status that a gRPC client would receive, as a plain-text response.
pub(crate) struct HttpError(Status);

impl From<Status> for HttpError {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        Self(error.into())
    }
}

impl From<stemloop_store::Error> for HttpError {
    fn from(error: stemloop_store::Error) -> Self {
        Self(convert_store_error(&error))
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let code = match self.0.code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound | Code::Unimplemented => StatusCode::NOT_FOUND,
            Code::Aborted | Code::FailedPrecondition => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        let challenge = (code == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        let response = create_response("text/plain; charset=utf-8", self.0.message().to_owned());
        // The audit log reads the status from the extension.
        (code, challenge, Extension(self.0), response).into_response()
    }
}

/// Serializes on a blocking thread, since the status of a large run has many megabytes.
pub(super) async fn create_json_response(value: impl Serialize + Send + 'static) -> HttpResult {
    let body = run_blocking(move || serde_json::to_vec(&value).expect("every map has string keys")).await?;
    Ok(create_response("application/json", body))
}

/// Returns a response that is neither cached nor sniffed.
pub(super) fn create_response(content_type: &'static str, body: impl Into<Body>) -> Response {
    let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (headers, body.into()).into_response()
}
