//! The gRPC services. Each is one struct, and requests reach it only through the authorization middleware.

mod auth;
mod registry;
mod run;
mod store;
mod submissions;
mod worker;

use tonic::{Response, Status};

pub(crate) use auth::{AuthServiceImpl, create_no_sign_in_error};
pub(crate) use registry::RegistryServiceImpl;
pub(crate) use run::RunServiceImpl;
pub(crate) use store::StoreServiceImpl;
pub use submissions::PrepareJobFn;
pub(crate) use submissions::{ExperimentPreparer, SubmissionHandler};
pub(crate) use worker::{WorkerServiceImpl, reject_unsupported_worker_method};

type RpcResult<T> = Result<Response<T>, Status>;
