//! Per-base features in columns and in SHAPE files.

use std::sync::Arc;

use parquet::data_type::{ByteArrayType, FloatType};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use proptest::prelude::*;
use stemloop_rna::features::{format_values, parse_values};
use stemloop_rna::read::Options;
use stemloop_rna::write::{CsvColumns, Format, write_feature_file};
use stemloop_rna::{Features, Record, get_canonical_order};
use tempfile::TempDir;

use crate::directories::{build_tar, build_zip, compress_gzip};
use crate::support::{ReadOutput, make_record, make_seeded_config, read_bytes, read_path, read_with_options};

const EXPECTED: &str = "[0.5,null,-0.25,2.0]";

fn request_shape() -> Options {
    Options { features: vec!["shape".into()], ..Options::default() }
}

fn detect_features() -> Options {
    Options { detects_features: true, ..Options::default() }
}

/// Formats each record as its ID, followed by `name=values` for each feature.
fn format_features(output: &ReadOutput) -> Vec<String> {
    let format_record = |record: &Record| {
        let features = record.features.iter().map(|(name, values)| format!(" {name}={}", format_values(values)));
        record.id.clone() + &features.collect::<String>()
    };
    output.records.iter().map(format_record).collect()
}

fn write_files(files: &[(&str, &str)]) -> TempDir {
    let directory = TempDir::new().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    directory
}

#[test]
fn lists_are_parsed_as_common_tools_write_them() {
    for text in [
        "[0.5, null, -0.25, 2]",
        "[0.5, nan, -0.25, 2.0]",
        "(0.5, None, -0.25, 2.0)",
        "['0.5', 'NaN', '-0.25', '2']",
        "[ 5.0e-01      nan -2.5e-01\n  2.0e+00]",
        "[0.5 -- -0.25 2.]",
        "array([ 0.5 ,   nan, -0.25,  2.  ], dtype=float32)",
        "tensor([ 0.5000,     nan, -0.2500,  2.0000])",
        "[np.float64(0.5), np.float64(nan), np.float64(-0.25), np.float64(2.0)]",
        "c(0.5, NA, -0.25, 2)",
        "{0.5,NULL,-0.25,2}",
        "0.5,,-0.25,2",
        "0.5;-999;-0.25;2",
        "0.5|NA|-0.25|2",
        "0.5 -999 -0.25 2",
    ] {
        assert_eq!(format_values(&parse_values(text).unwrap()), EXPECTED, "{text}");
    }
}

#[test]
fn column_is_read_from_csv_tsv_and_jsonl() {
    let expected = [format!("a shape={EXPECTED}"), "b".into(), "c".into()];
    for text in [
        "id,SHAPE,sequence,year\na,\"[0.5 nan\n -0.25 2.]\",GACU,1999\nb,,GACU,2\nc,NA,GACU,3\n",
        "id\tsequence\tshape\na\tGACU\t0.5,,-0.25,2\nb\tGACU\nc\tGACU\t[nan, nan, nan, nan]\n",
        "{\"id\": \"a\", \"sequence\": \"GACU\", \"shape\": [0.5, NaN, -0.25, 2]}\n\
         {\"id\": \"b\", \"sequence\": \"GACU\"}\n{\"id\": \"c\", \"sequence\": \"GACU\", \"shape\": null}\n",
    ] {
        for options in [request_shape(), detect_features()] {
            let output = read_with_options(text, &options).unwrap();
            assert_eq!(format_features(&output), expected, "{text}");
            assert!(output.warnings.is_empty(), "{:?}", output.warnings);
        }
        assert_eq!(format_features(&read_bytes(text)), ["a", "b", "c"]);
    }
}

#[test]
fn list_column_with_nulls_is_read_from_parquet() {
    let schema = "message table { optional group shape (LIST) { repeated group list { optional float element; } }
        required binary sequence (STRING); }";
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut row_group = writer.next_row_group().unwrap();
    let mut column = row_group.next_column().unwrap().unwrap();
    column
        .typed::<FloatType>()
        .write_batch(&[0.5, -0.25, 2.0], Some(&[3, 2, 3, 3, 0]), Some(&[0, 1, 1, 1, 0]))
        .unwrap();
    column.close().unwrap();
    let mut column = row_group.next_column().unwrap().unwrap();
    column.typed::<ByteArrayType>().write_batch(&["GACU".into(), "GG".into()], None, None).unwrap();
    column.close().unwrap();
    row_group.close().unwrap();
    let bytes = writer.into_inner().unwrap();
    for options in [request_shape(), detect_features()] {
        let output = read_with_options(&bytes, &options).unwrap();
        assert_eq!(format_features(&output), [format!("in shape={EXPECTED}"), "in_2".into()]);
    }
}

#[test]
fn values_may_include_or_omit_alignment_gaps() {
    let text = "id,sequence,shape\na,GA-CU,0.5 nan 7 -0.25 2\nb,GA-CU,0.5 nan -0.25 2\n";
    let output = read_with_options(text, &request_shape()).unwrap();
    assert_eq!(format_features(&output), [format!("a shape={EXPECTED}"), format!("b shape={EXPECTED}")]);
}

#[test]
fn invalid_cell_is_an_error_if_requested_and_otherwise_is_skipped() {
    for (cell, expected, warning_count) in [
        ("1 2 3", "it has 3 values for 4 bases", 1),
        ("[1 ... 4]", "the list is abbreviated", 1),
        ("1 2 x 4", "\"x\" is not a finite number", 0),
        ("1 2 1e39 4", "\"1e39\" is not a finite number", 0),
        ("0.5", "it has 1 values for 4 bases", 0),
    ] {
        let text = format!("id,sequence,shape\na,GACU,{cell}\n");
        let message = read_with_options(&text, &request_shape()).unwrap_err().to_string();
        assert!(
            message.starts_with(&format!("in.txt, line 2, record \"a\": the feature \"shape\": {expected}")),
            "{message}"
        );
        let output = read_with_options(&text, &detect_features()).unwrap();
        assert_eq!((format_features(&output), output.warnings.len()), (vec!["a".into()], warning_count), "{cell}");
    }
    let error = read_with_options("sequence,shape,SHAPE\nGACU,,\n", &request_shape()).unwrap_err();
    assert!(error.message.contains("columns 2 and 3 are both named \"shape\""), "{error}");
}

#[test]
fn label_column_is_never_a_feature() {
    let options = Options { features: vec!["ss".into()], ..detect_features() };
    let output = read_with_options("id,sequence,structure,ss\na,GAAAC,(...),1 0 0 0 1\n", &options).unwrap();
    assert_eq!(format_features(&output), ["a"]);
}

#[test]
fn files_are_matched_by_id_or_by_the_name_of_a_file_with_one_record() {
    let files = [
        ("x/a.shape", "1\t0.5\n2\t-999\n3\t-0.25\n4\t2\n"),
        ("x/many.fa", ">a\nGACU\n>b\nGACU\n"),
        ("x/many.shape", "1 9\n"),
        ("x/one.SHAPE", "# ViennaRNA's form, and ShapeMapper's\n4 T 2\n2 A\n1 0.5 0.01 G\n3 -0.25\n"),
        ("x/one.fa", ">title\nGACU\n"),
        ("y/other.fa", ">b2\nGACU\n"),
        ("z/b2.shape", "1 9\n"),
    ];
    let expected = [format!("a shape={EXPECTED}"), "b".into(), format!("title shape={EXPECTED}"), "b2".into()];
    let directory = write_files(&files);
    for options in [request_shape(), detect_features()] {
        let outputs = [
            read_path(directory.path(), &options),
            read_with_options(build_zip(&files), &options),
            read_with_options(build_tar(&files), &options),
        ];
        for output in outputs.map(Result::unwrap) {
            assert_eq!(format_features(&output), expected);
            let [many, other_directory] = &output.warnings[..] else { panic!("{:?}", output.warnings) };
            assert!(many.contains("x/many.shape: skipped") && other_directory.contains("z/b2.shape: skipped"));
        }
        let output = read_path(&directory.path().join("x/many.fa"), &options).unwrap();
        assert_eq!((format_features(&output), output.warnings.len()), (expected[..2].to_vec(), 1));
    }
}

#[test]
fn compressed_file_is_read_and_an_id_cannot_name_another_directory() {
    let directory = write_files(&[("x/in.fa", ">a\nGACU\n>../b\nGACU\n"), ("b.shape", "1 9\n")]);
    std::fs::write(directory.path().join("x/a.shape.gz"), compress_gzip(b"1 0.5\n3 -0.25\n4 2\n")).unwrap();
    let output = read_path(&directory.path().join("x/in.fa"), &request_shape()).unwrap();
    assert_eq!(format_features(&output), [format!("a shape={EXPECTED}"), "../b".into()]);
}

#[test]
fn invalid_file_is_reported_with_its_line() {
    for (text, expected) in [
        ("0 0.5\n", "line 1, record \"a\": position 0 is outside the sequence, whose bases are 1 to 4"),
        ("1 0.5\n5 1\n", "line 2, record \"a\": position 5 is outside"),
        ("1 0.5\n1 1\n", "line 2, record \"a\": position 1 has more than one row"),
        ("1 A 0.5\n", "position 1 is A here, and G in the sequence"),
        ("0.5\n", "\"0.5\" is not a position and a value"),
        ("1 high\n", "\"high\" is not a finite number"),
    ] {
        let directory = write_files(&[("a.fa", ">a\nGACU\n"), ("a.shape", text)]);
        let message = read_path(&directory.path().join("a.fa"), &request_shape()).unwrap_err().to_string();
        assert!(message.contains("a.shape, line") && message.contains(expected), "{message}");
    }
    let directory = write_files(&[("a.shape", "1\t0.5\n2\t0.1\n")]);
    let error = read_path(&directory.path().join("a.shape"), &request_shape()).unwrap_err();
    assert!(error.message.contains("put it next to the file of its record"), "{error}");
}

#[test]
fn duplicate_with_more_values_is_first_in_the_canonical_order() {
    let plain = make_record("a", "GAAAC", "(...)");
    let probed = Record { id: "b".into(), features: Features::from_iter([("shape", vec![1.0; 5])]), ..plain.clone() };
    assert_eq!(get_canonical_order(&[plain, probed]), [1, 0]);
}

proptest! {
    #![proptest_config(make_seeded_config(32))]

    #[test]
    fn values_survive_every_format(
        values in prop::collection::vec(prop_oneof![Just(f32::NAN), -500.0_f32..1e9, -1e-3_f32..1e-3], 5),
    ) {
        let features = Features::from_iter([("shape", values.clone())]);
        let record = Record { features, ..make_record("a", "GAAAC", "(...)") };
        for format in [Format::Csv(CsvColumns::All), Format::Jsonl] {
            let names = ["dms".into(), "shape".into()];
            let mut bytes = Vec::new();
            format.write_header_with_features(&mut bytes, &names).unwrap();
            format.write_record_with_features(&mut bytes, &record, &names).unwrap();
            prop_assert_eq!(&read_with_options(bytes, &detect_features()).unwrap().records[0], &record);
        }
        let mut file = Vec::new();
        write_feature_file(&mut file, &values).unwrap();
        let archive = build_tar(&[("a.fa", ">a\nGAAAC\n"), ("a.shape", str::from_utf8(&file).unwrap())]);
        prop_assert_eq!(&read_with_options(archive, &request_shape()).unwrap().records[0].features, &record.features);
        prop_assert_eq!(serde_json::from_str::<Record>(&serde_json::to_string(&record).unwrap()).unwrap(), record);
    }
}
