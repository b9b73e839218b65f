"""What a JSON Schema costs in decoding speed. It needs a real chat model."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import grpc  # type: ignore[import-untyped]
import jsonschema  # type: ignore[import-untyped]

from tools.benchmark.report import Report
from tools.serving import Server

MOST_TOKENS = 600
TEXT = {"type": "string"}
CITY = {"name": TEXT, "country": TEXT, "population": {"type": "integer"}, "known_for": TEXT}
SCHEMA = {
    "type": "array",
    "items": {"type": "object", "properties": CITY, "required": list(CITY)},
    "minItems": 20,
}
QUESTION = [{"role": "user", "content": f"List 20 cities, as JSON of this schema: {SCHEMA}"}]


def constrained(
    model: Path,
    streams: int,
    rounds: int,
    new_tokens: int,
    schemas: Path | None,
    flags: Sequence[str],
) -> Report:
    """Decoding under a schema against plain decoding, in turns and without speculation."""
    report = Report({"model": model.name, "streams": streams, "new tokens": new_tokens})
    with Server(model, "--no-speculation", *flags) as server:

        def speed(held: bool) -> float:
            form = {"structured_outputs": {"json": json.dumps(SCHEMA)}} if held else {}
            answers = server.generate(
                [QUESTION] * streams, max_new_tokens=new_tokens, ignore_eos=True, seed=1, **form
            )
            return float(sum(answer.usage.decode_tokens_per_second for answer in answers))

        speed(held=True)  # Loads the experts.
        for turn in range(rounds):
            speeds = {held: speed(held) for held in (turn % 2 == 0, turn % 2 == 1)}
            report.add("plain (tok/s)", speeds[False])
            report.add("schema / plain", speeds[True] / speeds[False])
        if schemas:
            _check(server, sorted(schemas.glob("*.json")), report)
    return report


def _check(server: Server, files: Sequence[Path], report: Report) -> None:
    """Asks for each schema's value at temperature 1.5. An invalid answer raises."""
    chat = [{"role": "user", "content": "Make up an example, as JSON."}]
    streams = {
        file: server.stream(
            [chat],
            structured_outputs={"json": file.read_text()},
            temperature=1.5,
            seed=1,
            max_new_tokens=MOST_TOKENS,
        )
        for file in files
    }
    accepted = finished = 0
    for file, stream in streams.items():
        try:
            parts = list(stream)
        except grpc.RpcError as error:
            print(f"{file.name}: {error.details()}", file=sys.stderr)
            continue
        accepted += 1
        if parts[-1].usage.completion_tokens < MOST_TOKENS:
            finished += 1
            text = "".join(part.text for part in parts)
            jsonschema.validate(json.loads(text), json.loads(file.read_text()))
    for name, count in (("tried", len(files)), ("accepted", accepted), ("finished", finished)):
        report.add(f"schemas {name}", count)
