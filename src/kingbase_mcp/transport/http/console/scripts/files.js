// The caller's own folder on the server.

import { json, send } from "./client.js";
import { download } from "./dom.js";

const pathOf = (name) => `files/${encodeURIComponent(name)}`;

export const uploadFile = async (file) =>
  json(await send(`${pathOf(file.name)}?overwrite=true`, { method: "PUT", body: file }));

export async function downloadFile(name) {
  const response = await send(pathOf(name));
  if (!response.ok) await json(response); // which throws the server's reason
  download(name, await response.blob());
}
