//! The command line of the `stemloop` and `stemloop-worker` binaries: argument parsing, output and exit codes.
//!
//! Both binaries call [`main`] and have the same commands. Only `stemloop-worker` links libtorch, which it supplies as
//! a [`device_backend::DeviceBackend`]. For a command that needs libtorch, `stemloop` executes `stemloop-worker`.

mod args;
mod cli;
mod commands;
mod data_source;
mod date_range;
pub mod device;
pub mod device_backend;
mod exit_code;
mod inference;
pub mod libtorch;
mod listener;
mod logging;
mod monitor;
mod network_check;
mod output;
mod output_destination;
mod output_file;
mod reports;
mod signals;
mod standalone;
mod supervisor;
mod worker_binary;

use std::io::Write;

use clap::Parser;

/// Runs the command in this process's arguments, and returns its exit code.
pub fn main(backend: Option<&dyn device_backend::DeviceBackend>) -> u8 {
    let cli = cli::Cli::parse();
    logging::init_logging(&cli.log, cli.command.is_long_running());
    let result = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(cli.command.run(backend));
        // A read of standard input may still be blocked, and must not delay the exit.
        runtime.shutdown_background();
        result
    });
    exit_code::report_result(result.and_then(|()| Ok(std::io::stdout().flush()?)))
}
