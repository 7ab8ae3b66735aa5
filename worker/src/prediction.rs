//! Predicts the shards of a distributed prediction.

use serde::de::IgnoredAny;
use stemloop_core::Digest;
use stemloop_core::error::format_error_chain;
use stemloop_core::prediction::{PredictShard, ShardResult};
use stemloop_core::protocol::TaskFailure;
use stemloop_inference::{Error, Input, ModelData, Predictor, ShardOptions, ShardOutput, take_batch};
use stemloop_model::{Engine, TaskContext};
use stemloop_rna::Record;
use stemloop_store::LoadedModelSet;

use crate::blocking_store::BlockingStore;
use crate::failure;

/// Keeps the models of one shard loaded for the next.
#[derive(Default)]
pub(crate) struct ShardPredictor {
    loaded: Option<LoadedPredictor>,
}

struct LoadedPredictor {
    /// The digests of the model set and of `options`.
    digests: [Digest; 2],
    options: ShardOptions,
    predictor: Predictor,
}

impl ShardPredictor {
    /// Frees the models.
    pub(crate) fn unload_models(&mut self) {
        self.loaded = None;
    }

    /// Executes `task`. On success, the store has the shard's output.
    pub(crate) fn predict_shard(
        &mut self,
        task: &PredictShard,
        engine: &Engine,
        store: &BlockingStore,
        context: &TaskContext,
    ) -> Result<ShardResult, TaskFailure> {
        let objects = store.inner.predictions(&task.submitter);
        if let Some(output) =
            store.run_request(context, objects.read_output::<Vec<IgnoredAny>>(task.input, task.key))?
        {
            return Ok(ShardResult { record_count: output.len() as u64, is_cached: true });
        }
        let records: Vec<Record> = store.run_request(context, objects.read_input(task.input))?;
        // The previous models are freed before others are loaded.
        let loaded = match self.loaded.take().filter(|loaded| loaded.digests == [task.model, task.options]) {
            Some(loaded) => loaded,
            None => LoadedPredictor::load(task, engine, store, context)?,
        };
        let output = self.loaded.insert(loaded).predict_records(records, context)?;
        store.run_request(context, objects.write_output(task.input, task.key, &output))?;
        Ok(ShardResult { record_count: output.len() as u64, is_cached: false })
    }
}

impl LoadedPredictor {
    fn load(
        task: &PredictShard,
        engine: &Engine,
        store: &BlockingStore,
        context: &TaskContext,
    ) -> Result<Self, TaskFailure> {
        let objects = store.inner.predictions(&task.submitter);
        let options: ShardOptions = store.run_request(context, objects.read_input(task.options))?;
        let export_file = store.run_request(context, objects.get_input(task.model))?;
        let model_set = LoadedModelSet::from_export_bytes("the model set".into(), &export_file)
            .map_err(failure::from_store_error)?;
        let data = store.block_on(context, ModelData::fetch(&model_set, options.routing.clone()))?;
        let predictor = data.and_then(|data| Predictor::new(engine, &data)).map_err(convert_error)?;
        context.record_progress();
        Ok(Self { digests: [task.model, task.options], options, predictor })
    }

    fn predict_records(&self, records: Vec<Record>, context: &TaskContext) -> Result<ShardOutput, TaskFailure> {
        let mut output = ShardOutput::with_capacity(records.len());
        let mut records = records.into_iter();
        while records.len() > 0 {
            context.check_aborted().map_err(failure::from_model_error)?;
            let batch = take_batch(&mut records);
            let inputs: Vec<Input> = batch.iter().map(Input::from).collect();
            let mut predictions = self.predictor.predict(&inputs, self.options.threshold).map_err(convert_error)?;
            for prediction in predictions.iter_mut().filter(|_| !self.options.include_scores) {
                prediction.scores = Vec::new();
            }
            output.extend(batch.into_iter().zip(predictions));
            context.record_progress();
        }
        Ok(output)
    }
}

fn convert_error(error: Error) -> TaskFailure {
    match error {
        Error::Model(error) => failure::from_model_error(error),
        other => failure::from_internal_error(format_error_chain(&other)),
    }
}
