//! Reading archives and stored graphs: canonical results, each refusal, and arbitrary corruption.

#[path = "../fixtures/mod.rs"]
mod archives;

use std::assert_matches;
use std::io::{Cursor, Read, Write};
use std::sync::Arc;

use archives::get_archive;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use stemloop_core::error::format_error_chain;
use stemloop_core::random::SplitMix64;
use stemloop_graph::{
    Dimension, Error, ExportedModel, Graph, GraphNetwork, InputKind, MAX_JSON_BYTES, ParameterRole, read_archive,
};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

const PROGRAM: &str = "archive/models/model.json";
const WEIGHT_INDEX: &str = "archive/data/weights/model_weights_config.json";

type Entries = Vec<(String, Vec<u8>)>;

fn extract_entries(archive_name: &str) -> Entries {
    let mut zip = ZipArchive::new(Cursor::new(get_archive(archive_name))).unwrap();
    let entry_count = zip.len();
    let read_entry = |index| {
        let mut entry = zip.by_index(index).unwrap();
        let mut contents = Vec::new();
        entry.read_to_end(&mut contents).unwrap();
        (entry.name().unwrap().into_owned(), contents)
    };
    (0..entry_count).map(read_entry).collect()
}

fn read_entries(entries: &Entries) -> Result<ExportedModel, Error> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in entries {
        zip.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        zip.write_all(contents).unwrap();
    }
    read_archive(zip.finish().unwrap().get_ref())
}

fn edit_json(bytes: &[u8], edit: impl FnOnce(&mut Value)) -> Vec<u8> {
    let mut document = serde_json::from_slice(bytes).unwrap();
    edit(&mut document);
    serde_json::to_vec(&document).unwrap()
}

/// Reads the archive `minimal` after `edit` has changed its JSON entry `name`.
fn read_edited_archive(name: &str, edit: impl FnOnce(&mut Value)) -> Result<ExportedModel, Error> {
    let mut entries = extract_entries("minimal");
    let (_, contents) = entries.iter_mut().find(|(entry_name, _)| entry_name == name).unwrap();
    *contents = edit_json(contents, edit);
    read_entries(&entries)
}

/// Loads the stored form of `graph` after `edit` has changed its document.
fn load_edited_graph(graph: &Graph, edit: impl FnOnce(&mut Value)) -> Result<Graph, Error> {
    let bytes = graph.to_bytes();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let document = edit_json(file.tensor("graph").unwrap().data(), edit);
    let constants = file.iter().filter(|(name, _)| *name != "graph");
    let document = TensorView::new(Dtype::U8, vec![document.len()], &document).unwrap();
    Graph::from_bytes(&safetensors::serialize(constants.chain([("graph", document)]), None).unwrap())
}

fn load_graph(archive_name: &str) -> Graph {
    read_archive(get_archive(archive_name)).unwrap().graph
}

fn read_error(archive_name: &str) -> Error {
    read_archive(get_archive(archive_name)).unwrap_err()
}

#[test]
fn archives_of_both_versions_have_the_same_parameters_and_bounds() {
    for name in ["attention", "attention_torch_2_11"] {
        let ExportedModel { graph, weights } = read_archive(get_archive(name)).unwrap();
        assert!(graph.reads_pair_probabilities());
        assert_eq!(graph.get_max_length(), Some(128));
        let weights = SafeTensors::deserialize(&weights).unwrap();
        assert_eq!(weights.len(), graph.get_parameters().len());
        assert_eq!(weights.tensor("convolution.weight").unwrap().shape(), [16, 5, 3, 3]);
        assert!(weights.tensor("left.weight").is_ok() && weights.tensor("right.weight").is_err(), "they are tied");
        assert!(graph.get_nodes().iter().any(|node| !node.is_grad_enabled));
        assert_eq!(Graph::from_bytes(&graph.to_bytes()).unwrap().to_bytes(), graph.to_bytes());
    }
}

#[test]
fn digests_ignore_stack_traces_paths_and_archive_metadata() {
    let expected = read_archive(get_archive("minimal")).unwrap();
    let mut entries = extract_entries("minimal");
    for (name, contents) in &mut entries {
        if name == PROGRAM {
            let text = String::from_utf8(contents.clone()).unwrap();
            let edited = text.replace(r#""stack_trace": """#, r#""stack_trace": "File \"/home/a.py\": NaN""#);
            assert_ne!(edited, text);
            *contents = edited.replace("__main__.", "package.module.").replace("2.16.0", "2.13.0").into();
        }
        *name = name.replace("archive/", "renamed/");
    }
    entries.reverse();
    entries.push(("renamed/data/sample_inputs/model.pt".into(), b"not a pickle".into()));
    let actual = read_entries(&entries).unwrap();
    assert_eq!(actual.graph.compute_digest(), expected.graph.compute_digest());
    assert_eq!(actual.compute_weights_digest(), expected.compute_weights_digest());

    entries.iter_mut().find(|(name, _)| name.ends_with("weight_0")).unwrap().1[0] ^= 1;
    let retrained = read_entries(&entries).unwrap();
    assert_eq!(retrained.graph.compute_digest(), expected.graph.compute_digest());
    assert_ne!(retrained.compute_weights_digest(), expected.compute_weights_digest());
}

#[test]
fn unsupported_operator_names_its_module_and_the_fix() {
    let message = read_error("random_operator").to_string();
    let expected = "the module `layer` (Layer) uses the operator `aten.randn_like.default`, which is not supported";
    assert!(message.starts_with(expected) && message.contains("nn.Dropout"), "{message}");
    for operator in ["aten.from_file.default", "aten.as_strided.default", "aten._unsafe_index.Tensor", "aten.add.out"] {
        let result = read_edited_archive(PROGRAM, |program| {
            program["graph_module"]["graph"]["nodes"][0]["target"] = format!("torch.ops.{operator}").into();
        });
        assert_matches!(result, Err(Error::UnsupportedOperator { .. }));
    }
}

#[test]
fn pinned_sizes_are_refused() {
    assert_matches!(read_error("pinned_length"), Error::PinnedSize { dimension: Dimension::Length, sizes, .. } if sizes == "11");
    assert_matches!(read_error("pinned_batch"), Error::PinnedSize { dimension: Dimension::Batch, sizes, .. } if sizes == "3");
    let error = load_edited_graph(&load_graph("compact"), |graph| graph["max_length"] = graph["min_length"].clone())
        .unwrap_err();
    assert!(error.to_string().contains("pinned to 9 by the module `encoder.ahead` (LSTM)"), "{error}");
}

#[test]
fn wrong_inputs_and_outputs_are_refused() {
    assert_matches!(read_error("features"), Error::FeatureCount);
    assert_matches!(read_error("wrong_signature"), Error::Signature(problem) if problem.contains("mask"));
    assert_matches!(read_error("wrong_rank"), Error::OutputShape { actual, .. } if actual == "float32 [dynamic, dynamic, dynamic, 1]");
}

#[test]
fn writes_to_buffers_parameters_and_inputs_are_refused() {
    let cases = [
        ("mutated_buffer", "layer.norm", InputKind::Buffer, "layer.norm.num_batches_tracked"),
        ("mutated_parameter", "layer", InputKind::Parameter, "layer.scale"),
        ("mutated_input", "", InputKind::Input, "tokens"),
    ];
    for (archive_name, expected_module, expected_kind, expected_name) in cases {
        let Error::Mutation { module, kind, name } = read_error(archive_name) else { panic!("{archive_name}") };
        assert_eq!((&*module.name, kind, &*name), (expected_module, expected_kind, expected_name));
    }
}

#[test]
fn pickles_and_tensors_outside_their_storage_are_refused() {
    let edit_payload =
        |edit: fn(&mut Value)| read_edited_archive(WEIGHT_INDEX, |index| edit(&mut index["config"]["output.weight"]));
    assert_matches!(edit_payload(|payload| payload["use_pickle"] = true.into()), Err(Error::PickledTensor(_)));
    assert_matches!(
        edit_payload(|payload| payload["tensor_meta"]["dtype"] = 4.into()),
        Err(Error::ParameterType { .. })
    );
    assert_matches!(
        edit_payload(|payload| payload["tensor_meta"]["strides"][0]["as_int"] = 5.into()),
        Err(Error::Malformed(_))
    );
    assert_matches!(edit_payload(|payload| payload["path_name"] = "../../../etc".into()), Err(Error::MissingEntry(_)));
    let result = edit_payload(|payload| payload["tensor_meta"]["sizes"][0]["as_int"] = (1_u64 << 40).into());
    assert_matches!(result, Err(Error::LimitExceeded { .. }));
}

#[test]
fn other_files_and_oversized_documents_are_refused() {
    assert_matches!(read_archive(b"not a zip file"), Err(Error::Zip(_)));
    assert_matches!(read_entries(&vec![("model/data.pkl".into(), Vec::new())]), Err(Error::MissingEntry(_)));
    let result = read_edited_archive(PROGRAM, |program| program["schema_version"]["major"] = 9.into());
    assert_matches!(result, Err(Error::UnsupportedVersion { actual: 9, .. }));
    let entries = vec![(PROGRAM.into(), vec![b' '; MAX_JSON_BYTES as usize + 1])];
    assert_matches!(read_entries(&entries), Err(Error::LimitExceeded { limit: MAX_JSON_BYTES, .. }));
}

#[test]
fn deeply_nested_subgraphs_are_refused() {
    let result = read_edited_archive(PROGRAM, |program| {
        let wrap_nodes = |nodes, _| {
            let graph = json!({"inputs": [], "outputs": [], "nodes": nodes, "tensor_values": {}});
            let inputs =
                json!([{"name": "", "arg": {"as_bool": false}}, {"name": "", "arg": {"as_graph": {"graph": graph}}}]);
            let target = "torch.ops.higher_order.wrap_with_set_grad_enabled";
            json!([{"target": target, "inputs": inputs, "outputs": [], "metadata": {}}])
        };
        program["graph_module"]["graph"]["nodes"] = (0..9).fold(json!([]), wrap_nodes);
    });
    assert_matches!(result, Err(Error::LimitExceeded { actual: 9, limit: 8, .. }));
}

#[test]
fn stored_graph_is_validated_again() {
    let graph = load_graph("minimal");
    let make_call = |operator: &str, arguments: Value| json!({"operator": operator, "arguments": arguments});
    let cases = [
        (make_call("aten.from_file.default", json!([])), "not supported"),
        (make_call("aten.relu.default", json!([["self", {"value": 1000}]])), "not computed before it"),
        (make_call("aten.relu_.default", json!([["self", {"value": 1}]])), "modifies the parameter"),
        (make_call("aten.relu_.default", json!([["self", {"int": 1}]])), "has no tensor"),
        (make_call("aten.batch_norm.default", json!([["training", {"bool": true}]])), "use LayerNorm"),
        (make_call("aten.embedding.default", json!([["sparse", {"bool": true}]])), "sparse=False"),
        (make_call("aten.lstm.input", json!([["num_layers", {"int": 2}], ["dropout", {"int": 1}]])), "between them"),
        (make_call("aten.dropout.default", json!([["p", {"int": 2}]])), "from 0 to 1"),
    ];
    for (call, expected) in cases {
        let edit = |graph: &mut Value| {
            ["operator", "arguments"].into_iter().for_each(|key| graph["nodes"][0][key] = call[key].clone())
        };
        let error = load_edited_graph(&graph, edit).unwrap_err();
        assert!(error.to_string().contains(expected), "{call}: {error}");
    }
    let result = load_edited_graph(&graph, |graph| graph["parameters"][0]["shape"] = json!([1 << 20, 1 << 20]));
    assert_matches!(result, Err(Error::LimitExceeded { .. }));
    let result = load_edited_graph(&graph, |graph| graph["parameters"][0]["name"] = "constraint.p.b".into());
    assert_matches!(result, Err(Error::InvalidParameter { .. }));
}

#[test]
fn patterns_select_the_frozen_parameters_and_the_head() {
    let graph = Arc::new(load_graph("attention"));
    let list_names = |frozen: &[&str], head: &[&str], role| {
        let [frozen, head] = [frozen, head].map(|patterns| Vec::from_iter(patterns.iter().map(ToString::to_string)));
        let network = GraphNetwork::new(graph.clone(), &frozen, &head).map_err(|error| error.to_string())?;
        let parameters = graph.get_parameters().iter().zip(network.get_roles()).filter(|(_, actual)| **actual == role);
        Ok::<_, String>(Vec::from_iter(parameters.map(|(parameter, _)| &*parameter.name)).join(" "))
    };
    assert_eq!(list_names(&[], &[], ParameterRole::Frozen).unwrap(), "unused right.bias");
    assert_eq!(list_names(&[], &[], ParameterRole::Head).unwrap(), "output.weight output.bias");
    assert_eq!(list_names(&["output"], &[], ParameterRole::Head).unwrap(), "convolution.weight convolution.bias");
    let head = list_names(&["*2.bias"], &["e*.norm*"], ParameterRole::Head).unwrap();
    assert_eq!(head, "encoder.norm1.weight encoder.norm1.bias encoder.norm2.weight");
    assert!(list_names(&["encode"], &[], ParameterRole::Head).unwrap_err().ends_with("did you mean `encoder`?"));
    assert!(list_names(&["*"], &[], ParameterRole::Head).unwrap_err().starts_with("the network has no trainable"));
    assert!(
        list_names(&["left"], &["left"], ParameterRole::Head).unwrap_err().starts_with("the head has no trainable")
    );
}

/// Replaces one random value of `document` with another of its values, or with an extreme one.
fn mutate_document(document: &mut Value, random: &mut SplitMix64) {
    fn list_pointers(value: &Value, pointer: String, pointers: &mut Vec<String>) {
        for (key, child) in value.as_object().into_iter().flatten() {
            list_pointers(child, format!("{pointer}/{key}"), pointers);
        }
        for (index, child) in value.as_array().into_iter().flatten().enumerate() {
            list_pointers(child, format!("{pointer}/{index}"), pointers);
        }
        pointers.push(pointer);
    }
    let mut pointers = Vec::new();
    list_pointers(document, String::new(), &mut pointers);
    let extremes = [json!(0), json!(1), json!(-1), json!(i64::MAX), json!(u64::MAX), json!([]), json!(""), json!(true)];
    let mut draw_index = |count: usize| (random.next_u64() % count as u64) as usize;
    let [source, target] = [(); 2].map(|()| &pointers[draw_index(pointers.len())]);
    let replacement = extremes.get(draw_index(extremes.len() + 4)).or(document.pointer(source)).unwrap().clone();
    *document.pointer_mut(target).unwrap() = replacement;
}

#[test]
fn mutated_inputs_are_refused_or_valid() {
    let random = &mut SplitMix64::new(1);
    let graph = load_graph("minimal");
    let mut accepted_count = 0;
    for _ in 0..300 {
        let mut bytes = get_archive("minimal").to_vec();
        let index = (random.next_u64() % bytes.len() as u64) as usize;
        bytes[index] = random.next_u64() as u8;
        let results = [
            read_archive(&bytes).map(|model| model.graph),
            read_edited_archive(PROGRAM, |document| mutate_document(document, random)).map(|model| model.graph),
            read_edited_archive(WEIGHT_INDEX, |document| mutate_document(document, random)).map(|model| model.graph),
            load_edited_graph(&graph, |document| mutate_document(document, random)),
        ];
        for result in results {
            match result {
                Ok(graph) => {
                    assert_eq!(Graph::from_bytes(&graph.to_bytes()).unwrap().compute_digest(), graph.compute_digest());
                    assert_eq!(graph.mark_modified_values().len(), graph.count_values());
                    let _ = GraphNetwork::new(Arc::new(graph), &[], &[]);
                    accepted_count += 1;
                }
                Err(error) => assert!(!format_error_chain(&error).is_empty()),
            }
        }
    }
    assert!((100..1100).contains(&accepted_count), "{accepted_count} mutants were accepted");
}
