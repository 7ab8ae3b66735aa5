"""Converts a trained model to ONNX, and checks that onnxruntime computes the same logits as PyTorch.

pip install onnxruntime onnxscript
python examples/networks/export_onnx.py transformer transformer.onnx
"""

import argparse
import inspect
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor, nn

from stemloop.torch import compute_pair_probabilities, encode_sequences, get_energies, load_module

TRNA_PHE = "GCGGAUUUAGCUCAGUUGGGAGAGCGCCAGACUGAAGAUCUGGAGGUCCUGUGUUCGAUCCACAGAAUUCGCACCA"


def build_inputs(module: nn.Module, sequences: list[str]) -> dict[str, Tensor]:
    inputs = {"tokens": encode_sequences(sequences)}
    if "pair_probabilities" in inspect.signature(module.forward).parameters:
        inputs["pair_probabilities"] = compute_pair_probabilities(inputs["tokens"], get_energies(module))
    return inputs


def export_onnx(module: nn.Module, path: Path) -> None:
    """Writes `module` with a dynamic batch size and length."""
    inputs = build_inputs(module, [TRNA_PHE[:33]] * 3)
    dynamic_shapes = {name: [torch.export.Dim.AUTO] * tensor.ndim for name, tensor in inputs.items()}
    torch.onnx.export(
        module, (), path, kwargs=inputs, dynamic_shapes=dynamic_shapes, output_names=["logits"], external_data=False
    )


def check_onnx(module: nn.Module, path: Path) -> None:
    """Compares the logits at other sizes than those of the export, with and without padding."""
    session = onnxruntime.InferenceSession(path)
    for sequences in ([TRNA_PHE], [TRNA_PHE[:42], TRNA_PHE[:20]]):
        inputs = build_inputs(module, sequences)
        (logits,) = session.run(["logits"], {name: tensor.numpy() for name, tensor in inputs.items()})
        is_base = inputs["tokens"] != 0
        mask = is_base[:, :, None] & is_base[:, None, :]
        torch.testing.assert_close(torch.from_numpy(logits)[mask], module(**inputs)[mask], rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("reference", help="a model reference, as for `stemloop predict --model`")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    trained_module = load_module(args.reference)
    export_onnx(trained_module, args.output)
    check_onnx(trained_module, args.output)
    print(f"{args.output}: onnxruntime matches PyTorch")
