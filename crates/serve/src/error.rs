//! The errors of the server, and those of single requests.

use std::time::Duration;

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use stemloop_coordinator::auth::AccessError;
use stemloop_core::error::format_error_chain;

use crate::protocol::{DecodeError, MODEL_NAME};

/// The server cannot start, or cannot load a model.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A model cannot be read or run.
    #[error("cannot load the model")]
    Model(#[from] stemloop_inference::Error),
    /// Reading a model took longer than this timeout.
    #[error("the store did not respond within {0:?}")]
    StoreTimeout(Duration),
    /// The thread that loaded a model panicked.
    #[error("loading the model panicked")]
    LoadPanicked(#[from] tokio::task::JoinError),
    /// A prediction thread cannot be started.
    #[error("cannot start a prediction thread")]
    Thread(#[source] std::io::Error),
}

/// The reason that a request fails. It determines the response's status.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RequestError {
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error("no such path; the model is at /v2/models/{MODEL_NAME}")]
    UnknownPath,
    #[error("this path does not support the request's method")]
    UnsupportedMethod,
    #[error("no such model; this server's model is named `{MODEL_NAME}`")]
    UnknownModel,
    #[error("that version is not loaded; the current version is {current}")]
    UnknownVersion { current: String },
    #[error("cannot read the body")]
    ReadBody(#[source] axum::Error),
    #[error("the body did not arrive within {0:?}")]
    BodyTimeout(Duration),
    #[error("the body is larger than the limit of {0} bytes")]
    BodyTooLarge(usize),
    #[error("Content-Encoding must be gzip or deflate")]
    UnsupportedEncoding,
    #[error("cannot decompress the body")]
    Decompress(#[source] std::io::Error),
    #[error("the server is receiving too many bodies at once; retry later")]
    BodyBuffersFull,
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("the request counts as {base_count} bases, and the limit is {limit}; split it")]
    TooManyBases { base_count: usize, limit: usize },
    #[error("the queue is full; retry later")]
    QueueFull,
    #[error("cannot predict element {index}")]
    Prediction { index: usize, source: stemloop_inference::Error },
    #[error("the prediction panicked")]
    Panicked,
}

impl RequestError {
    fn get_status(&self) -> StatusCode {
        match self {
            Self::Access(error) => error.get_status(),
            Self::UnknownPath | Self::UnknownModel | Self::UnknownVersion { .. } => StatusCode::NOT_FOUND,
            Self::UnsupportedMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::ReadBody(_) | Self::Decompress(_) | Self::Decode(_) => StatusCode::BAD_REQUEST,
            Self::BodyTimeout(_) => StatusCode::REQUEST_TIMEOUT,
            Self::BodyTooLarge(_) | Self::TooManyBases { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Self::UnsupportedEncoding => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::BodyBuffersFull => StatusCode::SERVICE_UNAVAILABLE,
            Self::QueueFull => StatusCode::TOO_MANY_REQUESTS,
            Self::Prediction { source, .. } if source.is_invalid_input() => StatusCode::BAD_REQUEST,
            Self::Prediction { .. } | Self::Panicked => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl IntoResponse for RequestError {
    fn into_response(self) -> Response {
        let status = self.get_status();
        let message = format_error_chain(&self);
        let mut response = (status, Json(json!({"error": message}))).into_response();
        match status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
            }
            StatusCode::UNAUTHORIZED => {
                response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            StatusCode::INTERNAL_SERVER_ERROR => tracing::error!("a request failed: {message}"),
            _ => {}
        }
        response
    }
}
