"""An agent that keeps a memory of a stream of text, through tool calls."""
