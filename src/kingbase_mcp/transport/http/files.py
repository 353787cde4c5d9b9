"""Each caller's own files: list, download, upload and delete."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from kingbase_mcp.errors import Refusal
from kingbase_mcp.files.folder import Exists, Folder, Missing, TooLarge, whole_file
from kingbase_mcp.settings.server import Settings
from kingbase_mcp.transport.http.admission import Admission
from kingbase_mcp.transport.http.network import Rejection

STATUSES = {Missing: 404, Exists: 409, TooLarge: 413}
CHUNK_BYTES = 2**18
# A caller chooses what a file holds, so no browser may run it as a page of ours.
INERT = {
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Files:
    def __init__(self, settings: Settings, admission: Admission) -> None:
        self._settings, self._admission = settings, admission

    def routes(self) -> list[Route]:
        if not self._settings.files_dir:
            return []
        return [
            Route("/files", self.listing),
            Route("/files/{name}", self.download),
            Route("/files/{name}", self.upload, methods=["PUT"]),
            Route("/files/{name}", self.delete, methods=["DELETE"]),
        ]

    async def listing(self, request: Request) -> Response:
        with self._folder(request) as folder:
            kept = folder.keep_hours * 3600
            files = [
                {"name": name, "bytes": status.st_size, "expires": _time(status.st_mtime + kept)}
                for name, status in folder.listing().items()
            ]
        return JSONResponse({"files": files, "limit_bytes": folder.largest}, headers=INERT)

    async def download(self, request: Request) -> Response:
        with self._folder(request) as folder:
            path = folder.existing(request.path_params["name"])
            headers = INERT | {
                "Content-Disposition": f"attachment; filename*=UTF-8''{quote(path.name)}",
                "Content-Length": str(path.stat().st_size),
            }
        return StreamingResponse(_chunks(path, request), 200, headers, "application/octet-stream")

    async def upload(self, request: Request) -> Response:
        name, replace = request.path_params["name"], request.query_params.get("overwrite") == "true"
        with self._folder(request) as folder:
            path, room, size = folder.path(name), folder.make_room(), 0
            folder.require_fit(int(request.headers.get("content-length", 0)), room)
            with whole_file(path, replace, "Choose another name, or add ?overwrite=true.") as file:
                async for chunk in request.stream():
                    size = request.scope["transferred"] = size + len(chunk)
                    folder.require_fit(size, room)
                    file.write(chunk)
                folder.require_fit(0, folder.make_room())  # Other uploads may have run meanwhile.
        return JSONResponse({"name": name, "bytes": size}, 201)

    async def delete(self, request: Request) -> Response:
        with self._folder(request) as folder:
            folder.existing(request.path_params["name"]).unlink()
        return Response(status_code=204)

    @contextmanager
    def _folder(self, request: Request) -> Iterator[Folder]:
        try:
            with self._admission.admit(request):
                yield Folder(self._settings, request.scope["caller"])
        except Refusal as refusal:
            raise Rejection(STATUSES.get(type(refusal), 400), str(refusal)) from None
        except OSError as error:
            raise Rejection(507, f"FILES_DIR cannot be used: {error.strerror}.") from None


async def _chunks(path: Path, request: Request) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
            request.scope["transferred"] = file.tell()
            yield chunk


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
