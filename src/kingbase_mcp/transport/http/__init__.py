"""HTTP mode. Past the network checks and authentication are the MCP endpoints, status pages and console."""
