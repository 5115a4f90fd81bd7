"""The extras are optional."""

import subprocess
import sys

SCRIPT = """
import sys
sys.modules.update(torch=None, onnx=None, sklearn=None)  # as if they were not installed
import widedeep as wd

rows = [{"colour": colour, "sold": colour == "red"} for colour in ["red", "blue"] * 20]
model = wd.train(rows, label="sold", verbose=False)
model.predict(rows)
for attempt in (
    lambda: model.export("m.onnx"),
    model.to_torch,
    lambda: __import__("widedeep.sklearn"),
    lambda: wd.train(rows, label="sold", device="cuda"),
):
    try:
        attempt()
    except wd.WideDeepError as error:
        print(str(error).split()[-1])
"""


def test_the_core_works_without_them_and_each_is_named_when_needed(tmp_path):
    ran = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ran.stdout.split() == [f"widedeep[{extra}]." for extra in ("onnx", "torch", "sklearn", "torch")]
