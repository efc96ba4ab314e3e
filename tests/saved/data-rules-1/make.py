"""Made the files beside it. Run it in its own folder, with commit dc4f1e2 on PYTHONPATH."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import graphdl

HEAD = "input x: [N, F] from rest\ninput y: [N] of C\n"
BODY = """output p = x |> zscore |> dense(C) |> softmax
output guess = argmax(p)
loss = cross_entropy(p, y)
train { optimizer = adam(lr=0.1), epochs = 3 }
"""
MODELS = {
    "text": HEAD + BODY + 'data { train = "text.csv", categorical = ["zip"], labels = {C: ["02", "1.1"]} }\n',
    "typed": HEAD
    + BODY
    + 'data { train = "typed.parquet", categorical = ["id", "code"], missing_values = [-999.9] }\n',
    "images": HEAD.replace("F] from rest", "4]") + BODY + 'data { train = "images" }\n',
}

Path("text.csv").write_text(
    f"a,zip,y\n1,00501,1.1\n{2**60 + 1},501,1.10\n3,1E5,02\n-4,-{2**60 + 1},2\n5,-{2**60 + 2},1.1\n"
)
columns = {
    "id": [2**60 + 1, 2**60 + 2, None, 7],
    "code": ["3.1", "3.10", "007", "7"],
    "level": np.array([1.5, -999.9, 2, 3], np.float32),
    "wait": np.array([1500, 200, 30, 4], "m8[ms]"),
    "y": np.array([0.1, 0.2, 0.1, 0.2], np.float32),
}
pq.write_table(pa.table(columns), "typed.parquet")
counts = np.array([[119, 300], [40_000, 65_535]], np.uint16)
for folder in ("01", "1", "2.50"):
    Path("images", folder).mkdir(parents=True, exist_ok=True)
Image.fromarray(counts).save("images/01/grey.png")
Image.fromarray(counts.T.copy()).save("images/1/negative.tif", tiffinfo={262: 0})
Path("images/2.50/wide.pgm").write_bytes(b"P5 2 2 4095\n" + (counts >> 4).astype(">u2").tobytes())
# A TIFF of two 12-bit pixels by two
tags = {256: 2, 257: 2, 258: 12, 259: 1, 262: 1, 273: 8, 277: 1, 278: 2, 279: 6}
entries = np.array([(tag, 3, 1, 0, value, 0) for tag, value in tags.items()], "<u2").tobytes()
Path("images/2.50/twelve.tif").write_bytes(bytes.fromhex("49492a000e000000 fff800100007 0900") + entries + bytes(4))

expected = {}
for name, text in MODELS.items():
    Path(f"{name}.dlm").write_text(text)
    subprocess.run([sys.executable, "-m", "graphdl", "run", f"{name}.dlm", "--out", f"{name}-run"], check=True)
    data = text.partition('train = "')[2].partition('"')[0]
    found = graphdl.load(f"{name}-run").predict(data, ["x", "y", "p", "guess"])
    longer = graphdl.load(f"{name}.dlm")
    longer.fit(epochs=5)
    expected[name] = {
        "data": data,
        "predict": {key: value.tolist() for key, value in found.items()},
        "p after 5 epochs": longer.predict(data)["p"].tolist(),
    }
Path("expected.json").write_text(json.dumps(expected) + "\n")
