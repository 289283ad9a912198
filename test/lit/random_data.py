"""Writes `weights` and `batches`, as safetensors, for the f32 and i64 globals of a program.

Reads the program from the standard input, as `autopar-opt` prints it. Needs no package, since the
lit suite runs without any.
"""

import json
import math
import random
import re
import struct
import sys
from pathlib import Path

BATCHES = 3
INDICES = 4


def save(name, tensors):
    header, data = {}, b""
    for key, shape, element in tensors:
        count = math.prod(shape)
        numbers = [random.random() for _ in range(count)]
        if element == "i64":
            raw = struct.pack(f"<{count}q", *(int(x * INDICES) for x in numbers))
        else:
            raw = struct.pack(f"<{count}f", *(x - 0.5 for x in numbers))
        offsets = [len(data), len(data) + len(raw)]
        header[key] = {"dtype": element.upper(), "shape": shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    Path(name).write_bytes(struct.pack("<Q", len(text)) + text + data)


def main():
    weights, batches = [], []
    pattern = r"ap\.global (\w+) @(\S+) : tensor<((?:\d+x)*)(f32|i64)>"
    for kind, name, dims, element in re.findall(pattern, sys.stdin.read()):
        shape = [int(size) for size in dims.split("x")[:-1]]
        if kind == "input":
            batches.append((name, [BATCHES, *shape], element))
        else:
            weights.append((name, shape, element))
    random.seed(0)
    save("weights", weights)
    save("batches", batches)


if __name__ == "__main__":
    main()
