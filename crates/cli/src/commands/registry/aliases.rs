//! `stemloop promote` and `stemloop rollback`.

use anyhow::Result;
use stemloop_core::registry_target::{Alias, RegistryTarget};
use stemloop_core::status::Registration;
use stemloop_operations::format_registration;

use crate::args::JsonArg;
use crate::data_source::DataSourceArgs;
use crate::output::{print_json, print_line};

#[derive(clap::Args)]
pub struct PromoteArgs {
    /// A run, an experiment's name, or a version such as rna@3.
    #[arg(value_name = "REF")]
    model: String,
    /// MODEL@ALIAS, or MODEL to register it without an alias.
    target: RegistryTarget,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// The alias to roll back.
    #[arg(value_name = "MODEL@ALIAS")]
    alias: Alias,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(clap::Args)]
struct CommonArgs {
    /// Change nothing unless the alias is at this version; by default, the one that it has when the command starts.
    #[arg(long = "from", value_name = "VERSION")]
    expected_version: Option<u32>,
    #[command(flatten)]
    source: DataSourceArgs,
    #[command(flatten)]
    output: JsonArg,
}

impl CommonArgs {
    fn print_registration(&self, registration: &Registration) -> Result<()> {
        if self.output.json { print_json(registration) } else { print_line(format_registration(registration)) }
    }
}

pub async fn promote(PromoteArgs { model, target, common }: PromoteArgs) -> Result<()> {
    let source = common.source.resolve_for_models()?;
    common.print_registration(&source.promote(&model, target, common.expected_version).await?)
}

pub async fn roll_back(RollbackArgs { alias, common }: RollbackArgs) -> Result<()> {
    let source = common.source.resolve_for_models()?;
    common.print_registration(&source.roll_back(&alias, common.expected_version).await?)
}
