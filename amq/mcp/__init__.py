"""The MCP front end. It needs the extra `mcp`."""
