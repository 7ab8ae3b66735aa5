//! Reading directories, archives and compressed files.

use std::io::{Cursor, Write};

use flate2::{Compression, write::GzEncoder};
use stemloop_rna::Split;
use stemloop_rna::read::{GeneratedIds, Options};

use crate::support::{ReadOutput, get_read_error, read_bytes, read_path, read_with_options};

type Files<'a> = &'a [(&'a str, &'a str)];

const CT: &str = "1\n1 G 0 0 0 1\n";

pub fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn build_zip(files: Files) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (path, text) in files {
        zip.start_file(*path, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub fn build_tar(files: Files) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, text) in files {
        // `set_path` would reject the unsafe paths that these tests need.
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_size(text.len() as u64);
        header.set_cksum();
        tar.append(&header, text.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

fn format_metadata(output: &ReadOutput) -> Vec<String> {
    let format_record = |record: &stemloop_rna::Record| {
        format!("{} {} {}", record.id, record.family.as_deref().unwrap_or("-"), record.split.map_or("-", Split::as_str))
    };
    output.records.iter().map(format_record).collect()
}

#[test]
fn directory_zip_and_tar_yield_equal_records() {
    let files = [
        ("set/tRNA/b.CT", CT),
        ("set/tRNA/b.seq", ";\nb\nG1\n"),
        ("set/tRNA/._b.ct", "\0\u{5}"),
        ("set/tRNA/aligned.fasta", ">b\nG\n"),
        ("set/5S/Bacteria/a.ct", CT),
        ("set/test/5S/c.ct", CT),
        ("set/d.ct", CT),
        ("set/README", "> Quoted words\nand more"),
        ("set/list.txt", "Files, by date"),
    ];
    let directory = tempfile::tempdir().unwrap();
    for (path, text) in files {
        std::fs::create_dir_all(directory.path().join(path).parent().unwrap()).unwrap();
        std::fs::write(directory.path().join(path), text).unwrap();
    }
    let options = Options { require_structure: true, ..Options::default() };
    let archives = [build_zip(&files), build_tar(&files), compress_gzip(&build_tar(&files))]
        .map(|bytes| read_with_options(bytes, &options));
    for output in archives.into_iter().chain([read_path(&directory.path().join("set"), &options)]) {
        let output = output.unwrap();
        assert_eq!(format_metadata(&output), ["a 5S -", "d set -", "b tRNA -", "c 5S test"]);
        assert_eq!(output.warnings.iter().filter(|warning| warning.contains("skipped")).count(), 4);
    }
}

#[test]
fn archive_without_a_wrapper_directory_takes_families_from_its_directories() {
    assert_eq!(format_metadata(&read_bytes(build_zip(&[("5S/a.ct", CT), ("tRNA/b.ct", CT)]))), ["a 5S -", "b tRNA -"]);
}

#[test]
fn root_directory_named_after_a_split_sets_the_split_and_no_family() {
    assert_eq!(format_metadata(&read_bytes(build_zip(&[("TS0/a.ct", CT)]))), ["a - test"]);
}

#[test]
fn bprna_and_archiveii_families_are_parsed_from_record_names() {
    let bprna = build_zip(&[("dbnFiles/bpRNA_CRW_7.dbn", "#Name: bpRNA_CRW_7\nG\n.\n")]);
    assert_eq!(format_metadata(&read_bytes(bprna)), ["bpRNA_CRW_7 CRW -"]);
    assert_eq!(format_metadata(&read_bytes(build_tar(&[("archiveII/srp_A.b_1.ct", CT)]))), ["srp_A.b_1 srp -"]);
}

#[test]
fn error_includes_the_member_path() {
    assert!(
        get_read_error(build_zip(&[("set/a.ct", "2 a\n1 G 0 2 0 1\n")]))
            .starts_with("in.txt/set/a.ct, line 1, record \"a\"")
    );
    assert!(
        get_read_error(build_zip(&[("set/a.ct", CT), ("set/b.ct", "")]))
            .starts_with("in.txt/set/b.ct: the file is empty")
    );
}

#[test]
fn every_member_of_a_gzip_file_is_read() {
    assert_eq!(
        read_bytes([compress_gzip(b">a\nGA\n"), compress_gzip(b">b\nGC\n")].concat()).format_records(),
        ["a GA none", "b GC none"]
    );
}

#[test]
fn truncated_archive_is_rejected() {
    let text = ">a\nGACGAUCAGCUAGCAUCGAC\n".repeat(100);
    for bytes in [compress_gzip(text.as_bytes()), compress_gzip(&build_tar(&[("a.fa", &text)]))] {
        assert!(get_read_error(&bytes[..bytes.len() - 6]).contains("corrupt or truncated"));
    }
    assert!(get_read_error(&build_tar(&[("a.fa", &text)])[..1000]).contains("truncated"));
}

#[test]
fn member_outside_the_archive_root_is_rejected() {
    for path in ["../a.ct", "set/../../a.ct", "/tmp/a.ct", "..\\a.ct", "C:\\a.ct"] {
        for bytes in [build_zip(&[("ok.ct", CT), (path, CT)]), build_tar(&[("ok.ct", CT), (path, CT)])] {
            assert!(get_read_error(bytes).contains("is outside the archive's root directory"), "{path}");
        }
    }
    let mut builder = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Symlink);
    header.set_size(0);
    builder.append_link(&mut header, "set", "../elsewhere").unwrap();
    assert!(get_read_error(builder.into_inner().unwrap()).contains("is a link"));
}

#[test]
fn decompressed_size_limit_applies_with_skip_invalid() {
    let text = format!(">a\nGAC{}", "\n".repeat(6000));
    let options = Options { max_unpacked_bytes: 10_000, skip_invalid: true, ..Options::default() };
    assert_eq!(read_with_options(compress_gzip(text.as_bytes()), &options).unwrap().records.len(), 1);
    let files = [("a.fa", text.as_str()), ("b.fa", &text)];
    for bytes in [
        compress_gzip(text.repeat(2).as_bytes()),
        build_zip(&files),
        build_tar(&files),
        compress_gzip(&build_tar(&files)),
    ] {
        assert!(
            read_with_options(bytes, &options).unwrap_err().to_string().contains("more than the limit of 10000 bytes")
        );
    }
}

#[test]
fn gzip_file_over_the_size_limit_is_rejected_before_parsing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read_with_limit =
        |max_unpacked_bytes| read_path(file.path(), &Options { max_unpacked_bytes, ..Options::default() });
    std::fs::write(&file, compress_gzip(format!(">bad\nG4C\n>a\nG{}", "\n".repeat(30_000)).as_bytes())).unwrap();
    assert!(read_with_limit(30_000).unwrap_err().to_string().contains("more than the limit"));
    assert!(read_with_limit(30_013).unwrap_err().to_string().contains("line 2, record \"bad\""));
}

#[test]
fn spreadsheet_file_is_rejected_with_a_hint() {
    assert!(get_read_error(build_zip(&[("[Content_Types].xml", "")])).contains("save the data as CSV"));
}

#[test]
fn splits_are_inferred_from_file_and_directory_names() {
    let cases = [
        ("train.csv", "train"),
        ("rna_test.csv", "test"),
        ("validation-00000-of-00002.csv", "valid"),
        ("rna_val.csv", "valid"),
        ("TS1/a.csv", "test"),
        ("TS-hard/a.csv", "test"),
        ("VL1_labels/a.csv", "valid"),
        ("TrainSetA/a.csv", "train"),
        ("test_data/train.csv", "train"),
        ("test/train.csv", "train"),
        ("train/lab_test.csv", "train"),
        ("tr0_vl0_ts0.csv", "-"),
        ("latest.csv", "-"),
        ("tRNA-Val1.csv", "-"),
        ("testdataset2.csv", "test"),
        ("tRNA_test_1.ct", "-"),
    ];
    for (path, expected) in cases {
        let output = read_bytes(build_zip(&[(path, if path.ends_with(".ct") { CT } else { "sequence\nG\n" })]));
        assert_eq!(output.records[0].split.map_or("-", Split::as_str), expected, "{path}");
    }
}

#[test]
fn the_split_option_overrides_the_column_which_overrides_the_file_name() {
    let archive = build_zip(&[("test.csv", "id,split,sequence\na,valid,G\nb,,G\n")]);
    assert_eq!(format_metadata(&read_bytes(&archive)), ["a in valid", "b in test"]);
    let options = Options { split: Some(Split::Train), ..Options::default() };
    assert_eq!(format_metadata(&read_with_options(&archive, &options).unwrap()), ["a in train", "b in train"]);
}

#[test]
fn content_ids_are_independent_of_the_record_order_and_the_file_name() {
    let options = Options { generated_ids: GeneratedIds::Content, ..Options::default() };
    let read_ids = |path: &str, text: &str| -> Vec<String> {
        read_with_options(build_zip(&[(path, text)]), &options)
            .unwrap()
            .records
            .into_iter()
            .map(|record| record.id)
            .collect()
    };
    let ids = read_ids("a.csv", "sequence\nGA\nGC\n");
    assert_ne!(ids[0], ids[1]);
    assert_eq!(read_ids("b.dbn", "GC\n..\nGA\n..\n"), [ids[1].as_str(), &ids[0]]);
    assert_eq!(read_ids("only.ct", CT), ["only"]);
}
