"""What commands and MCP tools are written with. It lies below the layers, which bring their own."""
