//! Times the input pipeline alone, on one thread, for `hybrid` with its default augmentation and the GPU's encoding.
//!
//!     cargo run --release -p stemloop-torch --example input_pipeline -- RECORDS [EPOCHS]
//!
//! Only the training records are used if the file has splits. It prints one line of JSON for each epoch.

use std::error::Error;
use std::ops::ControlFlow;
use std::time::Instant;

use stemloop_core::architecture::{Architecture, OutputActivation, Precision};
use stemloop_core::preset::Preset;
use stemloop_core::replica_config::ReplicaConfig;
use stemloop_core::sampler::plan_epoch;
use stemloop_core::sharding::{MicroBatchLimits, split_micro_batches};
use stemloop_model::{Example, InputPipeline, InputRequest, InputSource, Replica, TaskContext, UsageMonitor};
use stemloop_rna::{Split, read};
use stemloop_torch::{DeviceSelection, open_engine};

/// The default limits of a GPU.
const LIMITS: MicroBatchLimits = MicroBatchLimits { max_cells: 1 << 20, max_sequences: usize::MAX };

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().ok_or("expected the path of the records")?;
    let epoch_count: u64 = arguments.next().map_or(Ok(3), |text| text.parse())?;
    let mut records = Vec::new();
    read::read_path(path.as_ref(), &path, &read::Options::default(), &mut |event| {
        if let read::Event::Record(record) = event
            && record.split.is_none_or(|split| split == Split::Train)
        {
            records.push(record);
        }
        ControlFlow::Continue(())
    })?;
    let lengths: Vec<usize> = records.iter().map(|record| record.sequence.len()).collect();
    let get_example = |index: usize| Example::from(&records[index]);

    let training = Preset::Hybrid.get_pretrain_defaults();
    let config = ReplicaConfig {
        architecture: Architecture {
            network: Preset::Hybrid.get_model_config().into(),
            activation: OutputActivation::PartnerSoftmax,
            constraint: false,
            features: Vec::new(),
        },
        loss: training.loss,
        optimizer: training.optimizer,
        precision: Precision::Bfloat16,
        seed: 0,
    };
    let engine = open_engine(DeviceSelection::CpuLibtorch, 1)?;
    let encoder = Replica::new(&engine, &config, None)?.get_encoder();
    let source = InputSource { encoder: &encoder, get_example: &get_example, mutation_rate: training.mutation_rate };
    let pipeline = InputPipeline::new(&engine)?;
    for epoch in 0..epoch_count {
        let start_time = Instant::now();
        let batches = plan_epoch(&lengths, training.batch_size, config.seed, epoch);
        let requests = batches.iter().zip(epoch * batches.len() as u64..).map(|(batch, step)| {
            let micro_batches = split_micro_batches(batch, &lengths, LIMITS).into_iter().map(<[usize]>::to_vec);
            ((), InputRequest { training_step: Some(step), micro_batches: micro_batches.enumerate().collect() })
        });
        pipeline.run_requests(&source, requests, &TaskContext::default(), |(), input, _| input.map(drop))?;
        let report = serde_json::json!({
            "epoch": epoch + 1,
            "sequences_per_second": (records.len() as f64 / start_time.elapsed().as_secs_f64()).round(),
            "resident_mib": UsageMonitor::new(&engine).sample_usage().memory_used_bytes.map(|bytes| bytes >> 20),
        });
        println!("{report}");
    }
    Ok(())
}
