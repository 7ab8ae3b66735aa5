"""Calls `stemloop serve` with the clients of Triton and KServe, and prints the structures from each call as JSON.

Usage: inference_clients.py HOST:PORT CERTIFICATE SEQUENCE...
"""

import asyncio
import json
import os
import ssl
import sys
from typing import Any

import kserve
import numpy as np
import tritonclient.http as triton
from numpy.typing import NDArray
from tritonclient.utils import InferenceServerException

MODEL = "stemloop"
HEADERS = {"Authorization": f"Bearer {os.environ['STEMLOOP_TOKEN']}"}


def list_strings(array: NDArray[np.object_]) -> list[str]:
    return [element.decode() if isinstance(element, bytes) else element for element in array.ravel().tolist()]


def create_triton_input(name: str, elements: list[Any], is_binary: bool = True) -> triton.InferInput:
    array = np.array(elements, dtype=object)
    return triton.InferInput(name, list(array.shape), "BYTES").set_data_from_numpy(array, binary_data=is_binary)


def call_with_triton(address: str, certificate: str, sequences: list[str]) -> dict[str, list[str]]:
    client = triton.InferenceServerClient(address, ssl=True, ssl_options={"ca_certs": certificate})
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready(MODEL)
    assert not client.is_model_ready("other")
    assert "binary_tensor_data" in client.get_server_metadata(headers=dict(HEADERS))["extensions"]
    assert client.get_model_config(MODEL, headers=dict(HEADERS))["input"][0]["name"] == "sequence"
    [version] = client.get_model_metadata(MODEL, headers=dict(HEADERS))["versions"]

    inputs = [create_triton_input("sequence", sequences), create_triton_input("family", ["tRNA"] * len(sequences))]
    mixed_outputs = [
        triton.InferRequestedOutput("probabilities"),
        triton.InferRequestedOutput("structure", binary_data=False),
    ]
    calls: dict[str, dict[str, Any]] = {
        "triton binary": {"inputs": inputs},
        "triton gzip": {"inputs": inputs, "request_compression_algorithm": "gzip", "model_version": version},
        "triton deflate": {"inputs": inputs, "request_compression_algorithm": "deflate"},
        "triton json": {
            "inputs": [create_triton_input("sequence", [[sequence] for sequence in sequences], is_binary=False)],
            "outputs": mixed_outputs,
        },
    }
    results = {name: client.infer(MODEL, headers=dict(HEADERS), **arguments) for name, arguments in calls.items()}
    assert all(result.get_response()["model_version"] == version for result in results.values())
    scores = json.loads(results["triton json"].as_numpy("probabilities")[0, 0])
    assert any((i, j) == (2, len(sequences[0]) - 1) and score > 0.5 for i, j, score in scores), scores
    try:
        client.infer(MODEL, [create_triton_input("sequence", ["AC&GU"])], headers=dict(HEADERS))
    except InferenceServerException as error:
        assert error.status() == "400" and "joins two strands" in error.message(), error
    else:
        raise AssertionError("an invalid sequence was accepted")
    return {name: list_strings(result.as_numpy("structure")) for name, result in results.items()}


async def call_with_kserve(address: str, certificate: str, sequences: list[str]) -> dict[str, list[str]]:
    url, structures = f"https://{address}", {}
    context = ssl.create_default_context(cafile=certificate)
    async with kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2", verify=context)) as client:
        assert await client.is_server_live(url) and await client.is_server_ready(url)
        assert await client.is_model_ready(url, MODEL)
        for name, is_binary in [("kserve json", False), ("kserve binary", True)]:
            tensor = kserve.InferInput("sequence", [len(sequences)], "BYTES")
            tensor.set_data_from_numpy(np.array(sequences, dtype=object), binary_data=is_binary)
            request = kserve.InferRequest(
                MODEL, [tensor], request_id=name, parameters={"binary_data_output": is_binary}
            )
            response = await client.infer(url, request, MODEL, headers=dict(HEADERS))
            assert response.id == name and response.parameters["model_version"]
            structures[name] = list_strings(response.get_output_by_name("structure").as_numpy())
    return structures


def main() -> None:
    address, certificate, *sequences = sys.argv[1:]
    structures = call_with_triton(address, certificate, sequences)
    print(json.dumps(structures | asyncio.run(call_with_kserve(address, certificate, sequences))))


if __name__ == "__main__":
    main()
