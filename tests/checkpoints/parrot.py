"""A model that says whatever a request tells it to."""

from pathlib import Path

import safetensors.torch
import tokenizers

from tests.checkpoints import make_tiny, vocabulary
from tests.support.paths import SHARED_DATA
from tests.support.server import serve


class Parrot:
    """Its logits are all zero, and it has a token for each piece. Markers are special."""

    def __init__(self, folder, pieces):
        pieces = list(dict.fromkeys(pieces))
        self._tokens = vocabulary.TOKENS + pieces
        sizes = {"vocab_size": len(self._tokens), "max_position_embeddings": 16384}
        self.folder = make_tiny("llama", folder, **sizes)
        weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
        weights["lm_head.weight"].zero_()
        safetensors.torch.save_file(weights, folder / "model.safetensors")
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.add_tokens(
            [
                tokenizers.AddedToken(p, special=p.startswith(("<", "[T")), normalized=False)
                for p in pieces
            ]
        )
        self.tokenizer.save(str(folder / "tokenizer.json"))

    def ids(self, pieces):
        return [self._tokens.index(piece) for piece in pieces]

    def script(self, pieces):
        """Makes it say these: each is a little less likely, and a penalty uses it up."""
        ids = self.ids([*pieces, vocabulary.EOS])
        biases = {str(token): 10 - place / 10 for place, token in enumerate(ids)}
        return {"logit_bias": biases, "presence_penalty": 2, "temperature": 0}

    def serve(self, template):
        """A server with one of the real templates: its name in the shared data, or its path."""
        path = (
            template
            if isinstance(template, Path)
            else SHARED_DATA / f"chat_templates/{template}.jinja"
        )
        return serve(self.folder, "--workers", 1, "--threads", 1, "--chat-template", path)
