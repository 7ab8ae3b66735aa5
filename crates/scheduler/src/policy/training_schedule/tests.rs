//! Tests of the training schedule on synthetic validation scores.

use stemloop_core::Digest;
use stemloop_core::architecture::{Architecture, ModelConfig, OutputActivation, Precision};
use stemloop_core::dataset::DatasetRef;
use stemloop_core::lr_schedule::{LinearSchedule, WsdSchedule};
use stemloop_core::metrics::Scores;
use stemloop_core::preset::Preset;
use stemloop_core::stage::{InitialWeights, StageKind, StageTask};

use super::*;

/// Returns a stage with ten steps per epoch and a base learning rate of 1.
fn build_spec(schedule: LrSchedule, max_steps: u64) -> StageSpec {
    let default_task = TrainTask::new(&Preset::Compact.get_pretrain_defaults(), 0, 95);
    let blob = Digest::from_content(b"");
    StageSpec {
        kind: StageKind::Pretrain,
        family: None,
        dataset: DatasetRef { blob, train_count: 95, valid_count: 9, test_count: 9, max_length: 99, train_cells: 1 },
        initial_weights: None,
        parameter_patterns: Default::default(),
        architecture: Architecture {
            network: ModelConfig::compact().into(),
            activation: OutputActivation::PartnerSoftmax,
            constraint: false,
            features: Vec::new(),
        },
        precision: Precision::Float32,
        micro_batch_cells: 1,
        device_class: String::new(),
        rerun: None,
        task: StageTask::Train(TrainTask { learning_rate: 1.0, schedule, batch_size: 10, max_steps, ..default_task }),
    }
}

/// Runs a stage whose validations give the (loss, F1) pairs of `scores` in order. Returns each step's learning rate,
/// and the validations.
fn simulate_stage(spec: &StageSpec, scores: &[(f64, f64)]) -> (Vec<f64>, Vec<Validation>) {
    let mut learning_rates = Vec::new();
    let mut validations = Vec::new();
    loop {
        let schedule = TrainingSchedule::new(spec, &validations);
        let step = learning_rates.len() as u64;
        match schedule.get_next_action(step) {
            NextAction::Train { end_step } => {
                learning_rates.extend((step..end_step).map(|step| schedule.get_learning_rate(step)));
            }
            NextAction::Validate => {
                let (loss, f1) = scores[validations.len()];
                let scores = Scores { loss, f1, ..Scores::default() };
                validations.push(Validation { step, decoding: Decoding::from_threshold(0.5), scores });
            }
            NextAction::Finalize => return (learning_rates, validations),
        }
    }
}

#[test]
fn plateau_schedule_reduces_the_learning_rate_on_the_next_step_and_keeps_the_best_epoch() {
    let spec = build_spec(LrSchedule::Plateau(PlateauSchedule { stop_after: 5, ..PlateauSchedule::default() }), 100);
    let scores = [(0.9, 0.1), (0.5, 0.6), (0.5, 0.7), (0.6, 0.6), (0.5, 0.6), (0.5, 0.6), (0.5, 0.6)];
    let (learning_rates, validations) = simulate_stage(&spec, &scores);
    assert_eq!(learning_rates, [vec![1.0; 50], vec![0.7; 20]].concat());
    let schedule = TrainingSchedule::new(&spec, &validations);
    assert_eq!(schedule.get_best_step(70), 30);
    let notes = schedule.list_notes(true).join("\n");
    assert!(notes.contains("after epoch 5") && notes.contains("stopped early after epoch 7"), "{notes}");
}

#[test]
fn plateau_schedule_reports_no_reduction_after_the_last_epoch() {
    for (epoch_count, reduction_count) in [(4, 0), (5, 1)] {
        let spec = build_spec(LrSchedule::Plateau(PlateauSchedule::default()), 10 * epoch_count as u64);
        let (_, validations) = simulate_stage(&spec, &vec![(0.5, 0.5); epoch_count]);
        let schedule = TrainingSchedule::new(&spec, &validations);
        assert_eq!(schedule.iter_lr_reductions().count(), reduction_count);
        assert_eq!(schedule.list_notes(true).iter().filter(|note| note.contains("reduced")).count(), reduction_count);
    }
}

#[test]
fn linear_schedule_has_warmup_constant_and_decay_phases() {
    let spec = build_spec(LrSchedule::Linear(LinearSchedule::default()), 100);
    let (learning_rates, validations) = simulate_stage(&spec, &[(1.0, 1.0); 10]);
    assert_eq!([0, 4, 40, 70, 99].map(|step| learning_rates[step]), [0.2, 1.0, 1.0, 0.5, 1.0 / 60.0]);
    assert_eq!(validations.len(), 10);
}

#[test]
fn wsd_schedule_warms_up_for_half_an_epoch_and_decays_over_half_of_the_steps() {
    let spec = build_spec(LrSchedule::Wsd(WsdSchedule::default()), 40);
    let (learning_rates, _) = simulate_stage(&spec, &[(1.0, 1.0); 4]);
    assert_eq!([0, 4, 20, 30, 39].map(|step| learning_rates[step]), [0.2, 1.0, 1.0, 0.5, 0.05]);
    assert_eq!(spec.compute_prefix().unwrap().step_count, 21);
}

#[test]
fn stages_with_equal_prefix_keys_have_equal_learning_rates_exactly_within_their_prefixes() {
    let mut schedules = vec![LrSchedule::Constant, LrSchedule::Plateau(PlateauSchedule::default())];
    for decay in [0.0, 0.13, 0.5, 1.0] {
        schedules.extend([0.0, 0.25, 1.0].map(|warmup| LrSchedule::Linear(LinearSchedule { warmup, decay })));
        schedules
            .extend([None, Some(0), Some(30)].map(|warmup_steps| LrSchedule::Wsd(WsdSchedule { warmup_steps, decay })));
    }
    let mut stages = Vec::new();
    for (schedule, max_steps) in schedules.iter().flat_map(|&schedule| [1, 7, 20, 60].map(|steps| (schedule, steps))) {
        let spec = build_spec(schedule, max_steps);
        stages.push((spec.compute_prefix().unwrap(), simulate_stage(&spec, &[(1.0, 1.0); 6]).0));
    }
    let mut distinct_pair_count = 0;
    for (prefix, rates) in &stages {
        for (other_prefix, other_rates) in stages.iter().filter(|(other, _)| other.key == prefix.key) {
            let common_count = prefix.step_count.min(other_prefix.step_count) as usize;
            assert_eq!(rates[..common_count], other_rates[..common_count]);
            if prefix.step_count < other_prefix.step_count {
                assert_ne!(rates.get(common_count), other_rates.get(common_count));
                distinct_pair_count += 1;
            }
        }
    }
    assert!(distinct_pair_count > 100, "{distinct_pair_count}");
}

#[test]
fn finetuning_keeps_its_initial_weights_unless_an_epoch_improves_on_them() {
    let initial_weights =
        Some(InitialWeights { weights: Digest::from_content(b""), trained_on: vec![], valid_f1: None });
    let spec = StageSpec { kind: StageKind::Finetune, initial_weights, ..build_spec(LrSchedule::Constant, 15) };
    let get_best_step = |scores| TrainingSchedule::new(&spec, &simulate_stage(&spec, scores).1).get_best_step(15);
    assert_eq!(get_best_step(&[(0.5, 0.8), (0.4, 0.7), (0.5, 0.8)]), 0);
    assert_eq!(get_best_step(&[(0.5, 0.8), (0.4, 0.7), (0.6, 0.9)]), 15);
}

#[test]
fn nonzero_blend_is_selected_only_if_it_improves_f1() {
    let candidates = Decoding::list_candidates(&ModelConfig::hybrid().into());
    let select_decoding = |is_best: fn(&Decoding) -> bool| {
        let build_sums = |decoding| MetricSums::from_record(1.0, if is_best(decoding) { 0.9 } else { 0.5 }, 0.5, 0.5);
        let sums: Vec<_> = candidates.iter().map(build_sums).collect();
        build_validation(1, &candidates, &sums).unwrap().decoding
    };
    assert_eq!(select_decoding(|decoding| (0.2..=0.3).contains(&decoding.threshold)), Decoding::from_threshold(0.25));
    assert_eq!(
        select_decoding(|decoding| decoding.threshold == 0.4 && decoding.blend > 0.2),
        Decoding { threshold: 0.4, blend: 0.3 }
    );
}
