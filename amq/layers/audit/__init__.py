"""The audit layer: one signed hash chain for each base root, in the Agent Receipts format.

`Emitter` is public. The modules are private, and most need the extra `audit`.
"""

from amq.layers.audit.emitter import Emitter

__all__ = ["Emitter"]
