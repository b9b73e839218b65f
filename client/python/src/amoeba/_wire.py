"""The messages on the wire.

The server describes them through gRPC's reflection service. Generated code would be a second copy
of inference.proto, and would tie the package to one version of protobuf.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from google.protobuf import descriptor_pb2, message_factory

from ._types import (
    AmoebaError,
    Chat,
    Generation,
    GenerationParams,
    Prompt,
    ScoredToken,
    StructuredOutputsParams,
    Usage,
)

SERVICE = "amoeba.v1.Inference"
REFLECTION_METHOD = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"

_Field = descriptor_pb2.FieldDescriptorProto
_FINISH_REASONS: dict[int, Literal["stop", "length"]] = {1: "stop", 2: "length"}


def _reflection_types() -> tuple[Any, Any]:
    """The two fields of reflection.proto that are used: 4 of both messages, and 1 within that."""
    file = descriptor_pb2.FileDescriptorProto(name="reflection.proto", syntax="proto3")
    for name, number in (("Outer", 4), ("Inner", 1)):
        file.message_type.add(name=name).field.add(
            name="values", number=number, type=_Field.TYPE_BYTES, label=_Field.LABEL_REPEATED
        )
    types = message_factory.GetMessages([file])
    return types["Outer"], types["Inner"]


_Outer, _Inner = _reflection_types()
#: Asks for the file that defines the service.
REFLECTION_REQUEST: bytes = _Outer(values=[SERVICE.encode()]).SerializeToString()


class Schema:
    """Encodes requests for one server, and decodes its answers."""

    def __init__(self, reflection_response: bytes) -> None:
        files = [
            descriptor_pb2.FileDescriptorProto.FromString(file)
            for response in _Outer.FromString(reflection_response).values
            for file in _Inner.FromString(response).values
        ]
        if not files:
            raise AmoebaError("UNIMPLEMENTED", f"the server has no service {SERVICE}")
        types = message_factory.GetMessages(files)
        self._types: dict[str, Any] = {name.rpartition(".")[2]: types[name] for name in types}

    def request(
        self,
        prompts: Sequence[Prompt],
        params: GenerationParams | None,
        continuations: Mapping[int, Mapping[str, Any]] | None = None,
    ) -> bytes:
        fields = {
            name: value
            for name, value in vars(params or GenerationParams()).items()
            if value is not None
        }
        if isinstance(fields.get("stop_strings"), str):
            fields["stop_strings"] = [fields["stop_strings"]]
        if "structured_outputs" in fields:
            fields["structured_outputs"] = _form(fields["structured_outputs"])
        message = self._types["GenerateRequest"](prompts=list(map(_prompt, prompts)), params=fields)
        for index, continuation in (continuations or {}).items():
            message.prompts[index].continuation.CopyFrom(
                self._types["Continuation"](**continuation)
            )
        return bytes(message.SerializeToString())

    def generations(self, response: bytes) -> list[Generation]:
        message = self._types["GenerateResponse"].FromString(response)
        return list(map(_generation, message.generations))

    def part(self, response: bytes) -> Generation:
        return _generation(self._types["Generation"].FromString(response))

    def status(self, response: bytes) -> dict[str, Any]:
        return dict(_plain(self._types["StatusResponse"].FromString(response)))


def _json(value: object) -> str:
    return json.dumps(value) if value else ""


def _form(form: StructuredOutputsParams) -> dict[str, Any]:
    fields = {name: value for name, value in vars(form).items() if value not in (None, False)}
    if form.choice is not None:
        fields["choice"] = {"texts": form.choice}
    if describe := getattr(form.json, "model_json_schema", None):
        fields["json"] = json.dumps(describe())
    elif isinstance(form.json, Mapping):
        fields["json"] = json.dumps(form.json)
    return fields


def _chat_message(message: Mapping[str, Any]) -> dict[str, Any]:
    rest = dict(message)
    fields = {key: rest.pop(key) for key in ("role", "content") if isinstance(rest.get(key), str)}
    return {**fields, "extra_json": _json(rest)}


def _prompt(prompt: Prompt) -> dict[str, Any]:
    if isinstance(prompt, str):
        return {"text": prompt}
    if isinstance(prompt, Chat):
        return {
            "chat": {
                "messages": list(map(_chat_message, prompt.messages)),
                "tools_json": _json(prompt.tools),
                "template_variables_json": _json(prompt.template_variables),
            }
        }
    if any(isinstance(item, Mapping) for item in prompt):
        raise TypeError("a prompt is text, token ids or a Chat; wrap messages as Chat(messages)")
    return {"tokens": {"ids": list(prompt)}}


def _scores(tokens: Any) -> list[ScoredToken]:
    return [ScoredToken(t.id, t.logprob, t.text, t.raw, _scores(t.alternatives)) for t in tokens]


def _generation(message: Any) -> Generation:
    usage = {name: getattr(message.usage, name) for name in Usage.__dataclass_fields__}
    return Generation(
        prompt_index=message.prompt_index,
        text=message.text,
        token_ids=list(message.token_ids),
        logprobs=_scores(message.logprobs),
        prompt_logprobs=_scores(message.prompt_logprobs),
        finish_reason=_FINISH_REASONS.get(message.finish_reason),
        usage=Usage(**usage) if message.finish_reason else None,
        stop_string=message.stop_string,
        prompt_token_ids=list(message.prompt_token_ids),
        seed=message.seed if message.HasField("seed") else None,
    )


def _plain(value: Any) -> Any:
    """As dicts and lists. Protobuf's JSON would turn 64-bit numbers into strings."""
    if isinstance(value, str | int | float):
        return value
    if hasattr(value, "DESCRIPTOR"):
        return {field.name: _plain(getattr(value, field.name)) for field in value.DESCRIPTOR.fields}
    return list(map(_plain, value))
