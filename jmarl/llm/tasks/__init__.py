"""Text tasks: prompts, rewards and feedback."""
