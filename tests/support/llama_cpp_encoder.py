"""Writes llama.cpp's logits for an encoder-decoder, which none of its programs does.

It runs as a process of its own, since torch brings other builds of the same libraries.
"""

import ctypes
import sys
from ctypes import c_char_p, c_int32, c_void_p
from pathlib import Path


class Opaque(ctypes.Structure):
    """Room for any of the structures that the library returns and then takes by value."""

    _fields_ = [("words", ctypes.c_uint64 * 64)]


def main(prefix, model_path, source, tokens, output):
    library = ctypes.CDLL(str(Path(prefix, "lib", "libllama.so")))

    def call(name, result, *arguments):
        function = library[name]
        function.restype = result
        return function(*arguments)

    def run(name, ids):
        array = (c_int32 * len(ids))(*ids)
        assert (
            call(name, c_int32, context, call("llama_batch_get_one", Opaque, array, len(ids))) == 0
        )

    call("llama_backend_init", None)
    defaults = call("llama_model_default_params", Opaque)
    model = c_void_p(
        call("llama_model_load_from_file", c_void_p, c_char_p(model_path.encode()), defaults)
    )
    assert model
    defaults = call("llama_context_default_params", Opaque)
    context = c_void_p(call("llama_init_from_model", c_void_p, model, defaults))
    assert context
    call("llama_set_n_threads", None, context, 1, 1)
    vocabulary = c_void_p(call("llama_model_get_vocab", c_void_p, model))
    row_bytes = 4 * call("llama_vocab_n_tokens", c_int32, vocabulary)

    run("llama_encode", [int(token) for token in source.split(",")])
    with open(output, "wb") as file:
        for token in tokens.split(","):
            run("llama_decode", [int(token)])
            file.write(
                ctypes.string_at(call("llama_get_logits_ith", c_void_p, context, -1), row_bytes)
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
