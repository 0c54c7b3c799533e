"""Language-model agents. Needs the extra `llm`."""
