//! Writes predictions, whether this process or a worker has computed them.

use anyhow::Result;
use stemloop_inference::Prediction;
use stemloop_rna::Record;

use crate::commands::data::output::{OutputArgs, RecordWriter};
use crate::inference::ModelUsage;

pub struct PredictionWriter {
    writer: RecordWriter,
    model_usage: ModelUsage,
}

impl PredictionWriter {
    pub fn open(args: &OutputArgs) -> Result<Self> {
        Ok(Self { writer: RecordWriter::for_predictions(args)?, model_usage: ModelUsage::default() })
    }

    /// Writes and flushes the prediction of each input record.
    pub fn write_batch(&mut self, batch: impl IntoIterator<Item = (Record, Prediction)>) -> Result<()> {
        for (record, prediction) in batch {
            self.model_usage.count_selection(&prediction.model);
            self.writer.write_record(&prediction.to_record(record), &prediction.scores)?;
        }
        self.writer.flush()
    }

    /// Completes the output, and logs which models were used.
    pub async fn finish(self) -> Result<()> {
        self.model_usage.log_summary();
        self.writer.finish().await
    }
}
