"""Tables and figures that compare finished runs. No code of theirs is run."""
