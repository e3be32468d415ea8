"""Messages for files that are not safetensors, or are named as if they were not."""

import os

_VECTOR_LISTS = (".fvecs", ".ivecs", ".bvecs")
# Each is one program's format, whose readers would fail on our file.
_TAKEN_SUFFIXES = (
    *(".npy", ".npz", ".gguf", ".ggml", ".onnx", ".pt", ".pth", ".pkl", ".pickle", ".h5", ".hdf5"),
    *(".parquet", ".arrow", ".feather", ".csv", ".tsv", ".txt", ".json", ".zip", ".gz"),
    *_VECTOR_LISTS,
)
_BY_FIRST_BYTES = {
    b"version https": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    b"PK\x03\x04": "a zip file (.npz, .pt, .bin); save the matrix as safetensors or .npy",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"GGUF": "a GGUF file, which is not read; use the model's safetensors file",
    b"PAR1": "a Parquet file; read it with pyarrow, and pass the column to Table.from_array",
    b"ARROW1": "an Arrow file; read it with pyarrow, and pass the column to Table.from_array",
    b"\x89HDF": "an HDF5 file; read it with h5py, and pass the matrix to Table.from_array",
}


def check_name_for_saving(path: str) -> None:
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _TAKEN_SUFFIXES:
        raise ValueError(
            f"{path} would be a safetensors file, not a {suffix} one; name it *.safetensors"
        )


def what_it_is_instead(path: str, start: bytes) -> str:
    """For a file that starts with these bytes, and is neither safetensors nor `.npy`."""
    if (suffix := os.path.splitext(path)[1].lower()) in _VECTOR_LISTS:
        return (
            f"it is a {suffix} file, in which each row starts with its width; drop that with"
            " NumPy, and pass the rest to Table.from_array"
        )
    for magic, kind in _BY_FIRST_BYTES.items():
        if start.startswith(magic):
            return f"it is {kind}"
    # The protocol is followed by an opcode, which is never 0.
    if start[0] == 0x80 and 2 <= start[1] <= 5 and start[2]:
        return "it is a pickle file (.pt, .bin); save the matrix as safetensors or .npy"
    return "it is neither a safetensors nor a .npy file"
