import pytest


@pytest.fixture
def write(loaded, checkpoint, scenes, tmp_path, monkeypatch):
    """`captions` with a tiny model whose captions end at differing lengths. Gives each run's tokens."""
    from mirage_shared.cache.captions import caption_stores
    from mirage_shared.cache.store import Cache
    from stage1_extract import captions
    from stage1_extract.models.setups import Setup

    load = Setup.load

    def write(family="smolvlm", cache="cache", data=scenes, **options):
        monkeypatch.setattr(Setup, "load", load)
        _, model = loaded(family)
        monkeypatch.setattr(model, "stop_ids", model.stop_ids | set(range(1, len(model.head), 13)))
        monkeypatch.setattr(Setup, "load", lambda self: model)
        options = {"dtype": "float32", "device": "cpu", "max_tokens": 10, "prompt": "Describe it."} | options
        write.done = captions(checkpoint(family), data, cache=tmp_path / cache, **options)
        return {
            (store.run.decoder.label, *key): row["token_ids"]
            for store in caption_stores(Cache(tmp_path / cache))
            for key, row in store.read(["token_ids"]).items()
        }

    return write
