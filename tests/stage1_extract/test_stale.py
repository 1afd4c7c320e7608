import shutil

import pytest

from mirage_shared.errors import MirageError
from stage1_extract import extract
from stage2_decode import decode


def test_decode_sees_a_changed_image_in_the_folder_that_extract_was_given(run, scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("MIRAGE_DATA_DIR", str(tmp_path / "downloads"))
    data = shutil.copy(scenes, tmp_path)
    run(data=data, images=scenes.parent, condition="clean")
    (scenes.parent / "0.png").write_bytes((scenes.parent / "0.png").read_bytes() + b" ")
    with pytest.raises(MirageError, match=r"0\.png, changed"):
        decode(cache=tmp_path / "cache", data=data)
    assert run(data=data, images=scenes.parent, condition="clean").computed == 3
    assert decode("plain", cache=tmp_path / "cache", data=data)["n"].item() == 9


def test_decode_knows_a_checkpoint_as_extract_does(checkpoint, scenes, tmp_path):
    model, cache = shutil.copytree(checkpoint("smolvlm"), tmp_path / "m"), tmp_path / "cache"
    extract(model, scenes, cache=cache, condition="clean", limit_images=1)
    assert decode("plain", cache=cache, model=model)["n"].item() == 3
    (model / "config.json").write_text((model / "config.json").read_text() + " ")
    with pytest.raises(MirageError, match="has changed"):
        decode("plain", cache=cache, model=model)
