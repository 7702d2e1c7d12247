"""Tell an idle agent that it has mail: `loop` decides when, `routes` how, and `ownership` who.

A waker runs beside the agent (`amq wake`), around it (`terminal`), or in it (`inside` its MCP server, or as the
`rewake` hook).
"""
