// The viewer's side of the MCP Apps protocol: JSON-RPC with the client, through postMessage.
(() => {
  const root = document.body.appendChild(document.createElement("div"));
  const send = (message) => parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
  const notify = (name, params) => send({ method: `ui/notifications/${name}`, params });
  const useTheme = (context) => {
    if (context?.theme) document.documentElement.style.colorScheme = context.theme;
  };
  const handlers = {
    "ui/notifications/host-context-changed": useTheme,
    "ui/notifications/tool-cancelled": () => (root.textContent = "The query was cancelled."),
    "ui/notifications/tool-result": ({ structuredContent, content }) => {
      if (structuredContent) showResult(root, structuredContent);
      else root.textContent = content?.[0]?.text ?? "There is no result.";
    },
  };

  addEventListener("message", ({ source, data }) => {
    if (source !== parent || data?.jsonrpc !== "2.0") return;
    if (data.id === "hello" && !data.method) {
      useTheme(data.result?.hostContext);
      notify("initialized", {});
      const height = () => Math.ceil(document.documentElement.getBoundingClientRect().height);
      new ResizeObserver(() => notify("size-changed", { height: height() })).observe(document.body);
    } else if (data.id === undefined) {
      handlers[data.method]?.(data.params);
    } else if (["ping", "ui/resource-teardown"].includes(data.method)) {
      send({ id: data.id, result: {} });
    } else if (data.method) {
      send({ id: data.id, error: { code: -32601, message: "Method not found" } });
    }
  });

  root.className = "kbv";
  root.textContent = "Running the query…";
  const appInfo = { name: "kingbase-chart", version: "1" };
  const params = { appInfo, appCapabilities: {}, protocolVersion: "2026-01-26" };
  send({ id: "hello", method: "ui/initialize", params });
})();
