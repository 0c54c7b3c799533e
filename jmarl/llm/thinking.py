"""The answer of a model that thinks aloud first."""


def without_thinking(reply: str) -> str:
    """Empty if the thinking never ends. Some templates open the tag themselves, in the prompt."""
    _, closed, answer = reply.rpartition("</think>")
    if answer.lstrip().startswith("<think>"):
        return ""
    return answer.lstrip() if closed else answer
