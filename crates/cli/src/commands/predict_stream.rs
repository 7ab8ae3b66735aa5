//! The hidden command `predict-stream`, which the Python package starts. See `stemloop_operations::prediction_stream`.

use std::io::{stdin, stdout};

use anyhow::Result;
use stemloop_operations::ErrorReport;
use stemloop_operations::prediction_stream::{Response, serve_requests, write_message};

use crate::data_source::DataSourceArgs;
use crate::device::DeviceArgs;
use crate::device_backend::DeviceBackend;
use crate::inference::{RoutingArgs, load_predictor};

#[derive(clap::Args)]
pub struct Args {
    /// The reference of the model set.
    #[arg(long, value_name = "REF")]
    model: String,
    #[command(flatten)]
    routing: RoutingArgs,
    #[command(flatten)]
    source: DataSourceArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

pub async fn run(args: Args, backend: Option<&dyn DeviceBackend>) -> Result<()> {
    match load_predictor(&args.model, &args.source, args.routing.get_routing(), &args.device, backend).await {
        Ok((_, predictor)) => serve_requests(&predictor, &mut stdin().lock(), &mut stdout().lock())?,
        Err(error) => write_message(&mut stdout(), &Response::<()>::Err(ErrorReport::from_error(&*error)))?,
    }
    Ok(())
}
