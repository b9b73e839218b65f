"""Converts tiny models with llama.cpp's converter, each to model.gguf in its folder.

Usage: python -m tests.checkpoints.convert FOLDER...

The converter needs its own gguf package, and so its own process. It knows only published
vocabularies, so the tiny one is written for it. A failure leaves error.txt instead.
"""

import sys
import traceback
from pathlib import Path
from unittest import mock

import transformers

from tests.support.paths import writers


def convert(folder):
    import conversion
    import gguf

    from tests.checkpoints.to_gguf import add_vocabulary

    add_tensor = gguf.GGUFWriter.add_tensor

    def add_widened(writer, name, tensor, raw_shape=None, raw_dtype=None, **options):
        # So that inputs stay floats, as they do in transformers.
        if raw_dtype == gguf.GGMLQuantizationType.MXFP4:
            tensor, raw_shape, raw_dtype = (
                gguf.dequantize(gguf.LazyNumpyTensor.to_eager(tensor), raw_dtype),
                None,
                None,
            )
        add_tensor(writer, name, tensor, raw_shape, raw_dtype, **options)

    settings = conversion.ModelBase.load_hparams(folder, False)
    model_class = conversion.get_model_class(
        conversion.get_model_architecture(settings, conversion.ModelType.TEXT)
    )
    with mock.patch.object(gguf.GGUFWriter, "add_tensor", add_widened):
        model = model_class(folder, gguf.LlamaFileType.ALL_F32, folder / "model.gguf", eager=True)
        model = getattr(model, "impl", model)
        model.set_vocab = lambda: add_vocabulary(model.gguf_writer)
        model.write()


if __name__ == "__main__":
    # The tests' package has imported the environment's own.
    for module in [name for name in sys.modules if name.split(".")[0] == "gguf"]:
        del sys.modules[module]
    # The transformers that the converter pins has no class for these, so it reads their JSON.
    for family in ("step3p5", "mimo_v2_flash"):
        transformers.CONFIG_MAPPING._mapping.pop(family)
    sys.path[:0] = [str(writers() / "llama.cpp"), str(writers() / "llama.cpp" / "gguf-py")]
    for path in map(Path, sys.argv[1:]):
        try:
            convert(path)
        except Exception:
            (path / "error.txt").write_text(traceback.format_exc())
