"""A request that is turned away before MCP sees it."""

import mcp_types as types
from starlette.responses import Response

from kingbase_mcp.transport.sdk_adapter import encode, error_reply

RETRY_SOON = {"Retry-After": "1"}


class Rejection(Exception):
    """Its body is a JSON-RPC error, which MCP clients show and people can read."""

    def __init__(self, status: int, problem: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(problem)
        self.status = status
        self.headers = headers or {}
        self.request_id: types.RequestId | None = None

    def response(self) -> Response:
        code = types.INTERNAL_ERROR if self.status >= 500 else types.INVALID_REQUEST
        body = encode(error_reply(self.request_id, code, str(self)))
        return Response(body, self.status, self.headers, "application/json")
