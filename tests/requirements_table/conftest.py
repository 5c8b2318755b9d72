from agents.conftest import ada, chain, hire, mcp  # noqa: F401
