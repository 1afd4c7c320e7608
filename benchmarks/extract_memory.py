"""Stage 1's peak memory as the job grows: `python -m benchmarks.extract_memory`.

The model is tiny and random, so that its weights do not hide any growth.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.processes import measure, prepare_apart

JOBS = [(250, 2), (2_500, 2), (1, 50), (1, 5_000)]  # images, and questions on each


def write_model(folder: Path) -> None:
    from tests.stage1_extract.tiny import smolvlm

    smolvlm(folder)


def write_job(folder: Path, images: int, questions: int) -> Path:
    folder.mkdir()
    random, rows = np.random.default_rng(0), []
    for index in range(images):
        colours = Image.fromarray(random.integers(256, size=(6, 8, 3), dtype=np.uint8))
        colours.resize((640, 480)).save(folder / f"{index}.jpg")
        rows += [
            {"image": f"{index}.jpg", "text": f"Is there a {thing} in the image?", "label": "no"}
            for thing in range(questions)
        ]
    path = folder / "questions.json"
    path.write_text(json.dumps(rows))
    return path


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        model = Path(name, "tiny")
        prepare_apart(write_model, model)
        for images, questions in JOBS:
            folder = Path(name, f"{images}-{questions}")
            data = write_job(folder, images, questions)
            command = ["-m", "stage1_extract", f"--model={model}", f"--data={data}", "--device=cpu"]
            for dtype in ("float32", "bfloat16"):
                cost = measure([*command, f"--dtype={dtype}", f"--cache={folder / dtype}"], cpu=False)
                print(
                    f"{images:5,} x {questions:5,} questions, {dtype:8} {cost.gigabytes:.2f} GB", flush=True
                )


if __name__ == "__main__":
    main()
