from agents.conftest import ada, hire, mcp  # noqa: F401
