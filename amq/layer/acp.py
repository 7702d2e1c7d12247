"""`amq.layer.acp`: what a layer needs to run a host as a headless agent, over the Agent Client Protocol."""

from amq.hosts.adapter_lookup import find, known
from amq.hosts.adapters import SERVER, TOOLS, Adapter, Confinement, Endpoint, StartOptions, cannot_confine

__all__ = ["SERVER", "TOOLS", "Adapter", "Confinement", "Endpoint", "StartOptions", "cannot_confine", "find", "known"]
