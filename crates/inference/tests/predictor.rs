//! Model selection and prediction, with a model set whose entries share the built-in weights.

use std::assert_matches;

use stemloop_inference::{Engine, Error, FamilyRouting, Input, Predictor, SelectionReason};
use stemloop_store::LoadedModelSet;

const HAIRPIN: &str = "GGGGCGAAAGCCCC";

/// Returns a set with a pre-trained model, and a model for the family `unpaired` whose threshold admits no pair.
fn create_model_set() -> LoadedModelSet {
    let mut loaded = LoadedModelSet::load_builtin(stemloop_store::BuiltinModel::LATEST).unwrap();
    let mut entry = loaded.set.entries[0].clone();
    entry.family = Some("unpaired".into());
    entry.model.decoding.threshold = 2.0;
    loaded.set.entries.push(entry);
    loaded
}

async fn load_predictor(routing: FamilyRouting) -> Result<Predictor, Error> {
    Predictor::load(&Engine::open_cpu(2)?, &create_model_set(), routing).await
}

fn create_input(family: Option<&str>) -> Input<'_> {
    let mut input = Input::new(HAIRPIN);
    input.family = family;
    input
}

#[tokio::test]
async fn each_input_gets_the_model_of_its_family() {
    let predictor = load_predictor(FamilyRouting::Auto).await.unwrap();
    let predictions = predictor.predict(&[None, Some("unpaired"), Some("other")].map(create_input), None).unwrap();
    let actual: Vec<_> = predictions
        .iter()
        .map(|prediction| (prediction.model.family.as_deref(), prediction.model.reason, prediction.pairs.is_empty()))
        .collect();
    let fallback = (None, SelectionReason::Default, false);
    assert_eq!(actual, [fallback, (Some("unpaired"), SelectionReason::Input, true), fallback]);
}

#[tokio::test]
async fn requested_routing_overrides_the_family_of_inputs() {
    let cases = [(FamilyRouting::Family("unpaired".into()), Some("unpaired")), (FamilyRouting::Pretrained, None)];
    for (routing, expected_family) in cases {
        let predictor = load_predictor(routing).await.unwrap();
        for prediction in predictor.predict(&[None, Some("unpaired")].map(create_input), None).unwrap() {
            assert_eq!(prediction.model.family.as_deref(), expected_family);
            assert_eq!(prediction.pairs.is_empty(), expected_family.is_some());
        }
    }
    assert_matches!(load_predictor(FamilyRouting::Family("other".into())).await.err(), Some(Error::Selection(_)));
}

#[tokio::test]
async fn concurrent_calls_return_the_same_predictions() {
    let predictor = load_predictor(FamilyRouting::Auto).await.unwrap();
    let inputs = [Input::new(HAIRPIN), Input::new("GCGCAAAAGCGCAAGGGAAACCC")];
    let expected = predictor.predict(&inputs, None).unwrap();
    std::thread::scope(|scope| {
        for (input, expected) in inputs.iter().zip(&expected) {
            scope.spawn(|| assert_eq!(predictor.predict(&[*input], None).unwrap()[0], *expected));
        }
    });
    assert_matches!(predictor.predict(&inputs, Some(f32::NAN)), Err(Error::InvalidThreshold(_)));
}
