"""JSON-RPC messages to and from bytes."""

import json
import re

import mcp_types as types
from pydantic import ValidationError

from kingbase_mcp.engines.params import MAX_VALUES, count_values
from kingbase_mcp.server.app import MAX_MESSAGE_BYTES

TOO_LONG = f"The message is over the limit of {MAX_MESSAGE_BYTES} bytes."

_ID = rb'"id"\s*:\s*(-?\d{1,30}|"[\w .:-]{0,100}")\s*'
_FIRST_ID = rb"[^{]*\{[^{]*?" + _ID + rb"[,}]"
_LAST_ID = _ID + rb"(?:,[^{}]*)?\}\s*\Z"

Answer = types.JSONRPCResponse | types.JSONRPCError


class Malformed(Exception):
    def __init__(self, data: bytes, code: int, problem: str) -> None:
        # Clients put the id first or last, and without it they would wait for ever.
        found = re.match(_FIRST_ID, data[:200]) or re.search(_LAST_ID, data[-200:])
        request_id = found and (found[1].decode().strip('"') if b'"' in found[1] else int(found[1]))
        self.reply = error_reply(request_id, code, problem)


def error_reply(request_id: types.RequestId | None, code: int, problem: str) -> types.JSONRPCError:
    return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=types.ErrorData(code=code, message=problem))


def encode(message: types.JSONRPCMessage) -> bytes:
    return message.__pydantic_serializer__.to_json(message, by_alias=True, exclude_unset=True)


def check_size(data: bytes) -> int:
    """Refuses a message that is too large to parse. Returns about how many values it has."""
    if len(data) > MAX_MESSAGE_BYTES:
        raise Malformed(data, types.INVALID_REQUEST, TOO_LONG)
    if (values := count_values(data)) > MAX_VALUES:
        problem = f"The message is over the limit of {MAX_VALUES:,} JSON values. Send fewer at a time."
        raise Malformed(data, types.INVALID_REQUEST, problem)
    return values


def decode(data: bytes) -> types.JSONRPCMessage:
    if len(data) > MAX_VALUES:
        check_size(data)
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        message = types.jsonrpc_message_adapter.validate_json(data, by_name=False)
    except ValidationError as error:
        raise Malformed(data, *_diagnose(data, error)) from None
    if isinstance(message, types.JSONRPCNotification) and "id" in json.loads(data):
        raise Malformed(data, types.INVALID_REQUEST, "The id should be a string or an integer.")
    return message


def _diagnose(data: bytes, error: ValidationError) -> tuple[int, str]:
    problem = error.errors(include_input=False)[0]
    if problem["type"] != "json_invalid":
        return types.INVALID_REQUEST, "Send one JSON-RPC 2.0 request at a time; batches are not supported."
    if "escape" in problem["msg"] and re.search(rb"\\u[dD][89a-fA-F]", data):
        return types.PARSE_ERROR, f"{problem['msg']}. A lone surrogate is not text."
    return types.PARSE_ERROR, problem["msg"]
