"""`read_records` and `read_dataframe`."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

from stemloop import InvalidInputError, read_dataframe, read_records


def test_formats_are_detected(tmp_path: Path) -> None:
    files = {
        "a.fasta": ">a\ngggtaaccc\n",
        "b.dbn": ">b\nGGAACCUUAAGG\n((..[[))..]]\n",
        "c.bpseq": "1 G 5\n2 A 0\n3 A 0\n4 A 0\n5 C 1\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "d.gz").write_bytes(gzip.compress(b"id,family,split,sequence,structure\nd,tRNA,test,GAAAC,.....\n"))
    records = read_records([tmp_path / name for name in [*files, "d.gz"]])
    assert [(record.id, record.sequence, record.structure, record.pairs) for record in records] == [
        ("a", "GGGUAACCC", None, None),
        ("b", "GGAACCUUAAGG", "((..[[))..]]", [(0, 7), (1, 6), (4, 11), (5, 10)]),
        ("c", "GAAAC", "(...)", [(0, 4)]),
        ("d", "GAAAC", ".....", []),
    ]
    assert (records[3].family, records[3].split) == ("tRNA", "test")
    assert [record.family for record in read_records(tmp_path, family="other")] == ["other"] * 4


def test_dataframe_has_every_record() -> None:
    path = ROOT / "configs/sample/rna.csv.gz"
    frame = read_dataframe(path)
    assert list(frame.columns) == ["id", "family", "split", "sequence", "structure", "pairs"]
    assert len(frame) == len(gzip.decompress(path.read_bytes()).splitlines()) - 1
    assert (frame["sequence"].str.len() == frame["structure"].str.len()).all()


def test_features_are_arrays(tmp_path: Path) -> None:
    path = tmp_path / "probing.csv"
    path.write_text("id,sequence,shape\na,GAAAC,0 0.5 -999 1 0\nb,GAAAC,\n")
    first, second = read_dataframe(path)["shape"]
    np.testing.assert_array_equal(first, np.array([0, 0.5, np.nan, 1, 0], np.float32), strict=True)
    assert second is None
    assert not read_records(path, features=[])[0].features


def test_invalid_record_is_located_or_skipped(tmp_path: Path, caplog: pytest.LogCaptureFixture) -> None:
    path = tmp_path / "records.csv"
    path.write_text("id,sequence,structure\na,GAAAC,(...)\nb,GAAAC,((..)\na,GAAAC,.....\n")
    with pytest.raises(InvalidInputError, match="records.csv, line 3"):
        read_records(path)
    assert len(read_records(path, skip_invalid=True)) == 2
    assert "records skipped: 1" in caplog.messages
    assert len(read_records(path, skip_invalid=True, unique_ids=True)) == 1
    with pytest.raises(InvalidInputError, match="record.csv does not exist"):
        read_records(tmp_path / "record.csv")
