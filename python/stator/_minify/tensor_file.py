"""Writes the safetensors file that lies beside a repro."""

import ctypes
import json
import pathlib
from typing import Any

import torch

_DTYPES = {
    torch.bool: "BOOL",
    torch.uint8: "U8",
    torch.int8: "I8",
    torch.int16: "I16",
    torch.int32: "I32",
    torch.int64: "I64",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float32: "F32",
    torch.float64: "F64",
}

#: The reader that a script carries, so that it needs no package but PyTorch.
READER = """\
def load(name, dtype, sizes):
    with open(pathlib.Path(__file__).with_name({file_name!r}), "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        begin, end = header[name]["data_offsets"]
        file.seek(begin, 1)
        return torch.frombuffer(bytearray(file.read(end - begin)), dtype=dtype).view(sizes)"""


def bytes_of(tensor: torch.Tensor) -> Any:
    """A buffer of the elements in row-major order."""
    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    if not dense.nbytes:
        return b""
    buffer: Any = (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())
    buffer.owner = dense
    return buffer


def write(path: pathlib.Path, tensors: dict[str, torch.Tensor]) -> None:
    """A dtype that the format lacks is stored as its bytes."""
    header, end = {}, 0
    for name, tensor in tensors.items():
        is_known = tensor.dtype in _DTYPES
        header[name] = {
            "dtype": _DTYPES.get(tensor.dtype, "U8"),
            "shape": list(tensor.shape) if is_known else [tensor.nbytes],
            "data_offsets": [end, end + tensor.nbytes],
        }
        end += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors.values():
            file.write(bytes_of(tensor))
