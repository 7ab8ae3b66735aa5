//! The client's connection, and the handling of responses that all calls share.

use stemloop_proto::auth_service_client::AuthServiceClient;
use stemloop_proto::registry_service_client::RegistryServiceClient;
use stemloop_proto::run_service_client::RunServiceClient;
use stemloop_proto::store_service_client::StoreServiceClient;
use stemloop_proto::{
    Channel, Connection, ConversionError, ConversionErrorKind, GetSignInConfigRequest, GetSignInConfigResponse,
    MAX_MESSAGE_BYTES, describe_status,
};
use tonic::{Response, Status};

use crate::error::{Error, RpcError};

/// Statuses and lineages grow with the number of stages, and are not paged, so their size is not limited.
const MAX_RESPONSE_BYTES: usize = usize::MAX;

/// A client of one coordinator. Clones share the connection.
#[derive(Clone)]
pub struct CoordinatorClient {
    address: String,
    channel: Channel,
}

impl CoordinatorClient {
    /// Creates a client that connects on its first call, and reconnects as needed. Requires a Tokio runtime.
    pub fn new(connection: Connection) -> Self {
        Self { address: connection.to_string(), channel: connection.create_channel() }
    }

    /// Returns the issuer and the client with which people sign in. It needs no token.
    pub async fn get_sign_in_config(&self) -> Result<GetSignInConfigResponse, Error> {
        let mut stub = AuthServiceClient::new(self.channel.clone());
        self.extract_message(stub.get_sign_in_config(GetSignInConfigRequest {}).await)
    }

    pub(crate) fn create_run_stub(&self) -> RunServiceClient<Channel> {
        RunServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    pub(crate) fn create_registry_stub(&self) -> RegistryServiceClient<Channel> {
        RegistryServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_RESPONSE_BYTES)
    }

    pub(crate) fn create_store_stub(&self) -> StoreServiceClient<Channel> {
        StoreServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub(crate) fn convert_status(&self, status: &Status) -> RpcError {
        RpcError { address: self.address.clone(), code: status.code(), message: describe_status(status) }
    }

    /// Returns the message of a successful call, or classifies its status.
    pub(crate) fn extract_message<T>(&self, result: Result<Response<T>, Status>) -> Result<T, Error> {
        result.map(Response::into_inner).map_err(|status| self.convert_status(&status).into())
    }

    /// Calls `fetch_page` with each page token in turn, and returns all responses. `get_paging_fields` returns a
    /// response's `next_page_token` and `total_size`.
    pub(crate) async fn fetch_all_pages<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        fetch_page: impl Fn(String) -> F,
        get_paging_fields: fn(&T) -> (&str, Option<u32>),
    ) -> Result<Vec<T>, Error> {
        let mut pages = Vec::new();
        let mut page_token = String::new();
        loop {
            let page = self.extract_message(fetch_page(page_token).await)?;
            let (next_page_token, total_size) = get_paging_fields(&page);
            // Without this check, a response whose items are in unknown fields would read as an empty list.
            if total_size.is_none() {
                return Err(ConversionError::new("total_size", ConversionErrorKind::Missing).into());
            }
            page_token = next_page_token.to_owned();
            pages.push(page);
            if page_token.is_empty() {
                return Ok(pages);
            }
        }
    }
}
