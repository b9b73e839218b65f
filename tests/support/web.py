"""Plain HTTP to a server, and the OpenAI API's own schemas for what comes back."""

import functools
import http.client
import json
import ssl
from urllib.parse import urlsplit

import jsonschema
import openai
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.paths import SHARED_DATA
from tests.support.server import PATIENCE

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"


def connect(url, ca=None, timeout=PATIENCE):
    parts = urlsplit(url)
    if parts.scheme == "https":
        context = ssl.create_default_context(cafile=ca)
        return http.client.HTTPSConnection(parts.netloc, timeout=timeout, context=context)
    return http.client.HTTPConnection(parts.netloc, timeout=timeout)


def send(url, path, body=None, key=None, headers=None, method=None, **options):
    """Sends a GET, or a POST of JSON or bytes, and returns the connection without reading."""
    connection = connect(url, **options)
    headers = (headers or {}) | ({} if key is None else {"Authorization": f"Bearer {key}"})
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
    return connection


def receive(connection):
    """The status and the body: JSON, the JSON of a stream's events, or else text."""
    response = connection.getresponse()
    text = response.read().decode()
    connection.close()
    kind = response.headers["Content-Type"]
    if kind == "text/event-stream":
        *events, rest = text.split("\n\n")
        assert rest == ""
        events = [event for event in events if not event.startswith(":")]
        assert all(event.startswith("data: ") for event in events)
        *events, last = (event.removeprefix("data: ") for event in events)
        if last != "[DONE]":
            raise openai.OpenAIError(json.loads(last)["error"]["message"])
        return response.status, [json.loads(event) for event in events]
    return response.status, json.loads(text) if kind == "application/json" else text


def call(url, path, body=None, **options):
    return receive(send(url, path, body, **options))


def is_up(url, path, **options):
    """Whether a server that may not listen yet answers with 200."""
    try:
        return call(url, path, **options)[0] == 200
    except ConnectionError:
        return False


def post(server, path, **body):
    status, reply = call(server.url, path, body)
    assert status == 200, reply
    return reply


def metric(server, name, key=None, ca=None, **labels):
    """The sum of the samples with this name that have these labels."""
    _, text = call(server.url, "/metrics", key=key, ca=ca)
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def openai_client(server, key="none", ca=None):
    context = ssl.create_default_context(cafile=ca) if ca else False
    transport = openai.DefaultHttpxClient(verify=context, trust_env=False)
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key=key, max_retries=0, http_client=transport
    )


def allow_null(node):
    """Spells OpenAPI 3.0's `nullable`, which the file still uses, as JSON Schema."""
    if isinstance(node, list):
        return [allow_null(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: allow_null(value) for key, value in node.items()}
    return {"anyOf": [node, {"type": "null"}]} if node.pop("nullable", None) is True else node


@functools.cache
def schemas():
    text = (SHARED_DATA / "openai" / "openapi.yaml").read_text()
    return allow_null(yaml.load(text, yaml.CSafeLoader)["components"]["schemas"])


def validate(reply, name):
    schema = {"$ref": f"#/components/schemas/{name}", "components": {"schemas": schemas()}}
    for error in jsonschema.Draft202012Validator(schema).iter_errors(reply):
        path = list(error.absolute_path)
        # OpenAI itself sends null for these in the chunks of a completion.
        midstream = name == "CreateCompletionResponse" and path[-1:] in (
            ["finish_reason"],
            ["usage"],
        )
        assert midstream and error.instance is None, error


def checked(server, path, **body):
    """A reply or a stream's chunks from one of the two completion routes, validated."""
    reply = post(server, path, **body)
    for each in json.loads(json.dumps(reply if body.get("stream") else [reply])):
        if path == CHAT:
            validate(each, f"CreateChatCompletion{'Stream' if body.get('stream') else ''}Response")
            continue
        # Nor does OpenAI have a log-probability for an echoed prompt's first token.
        for lists in filter(None, (choice["logprobs"] for choice in each["choices"])):
            if body.get("echo") and lists["token_logprobs"][:1] == [None]:
                del lists["token_logprobs"][0], lists["top_logprobs"][0]
        validate(each, "CreateCompletionResponse")
    return reply
