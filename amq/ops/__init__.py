"""What a user can do, each written once. The CLI, `Mailbox`, MCP and the web page all call these.

An operation takes a `Caller` and typed arguments, and returns a small record or raises `AmqError`. Reports whose
shape is itself a contract with other programs, such as those of `doctor` and `env`, are returned as their JSON.
"""
