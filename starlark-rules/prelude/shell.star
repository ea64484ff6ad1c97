"""What the rules' shell scripts have in common."""

# Where actions see the scripts that a rule brings.
HELPERS = "/build/hbuild"

# A helper that cannot do what it is asked writes why to this file. That fails the action, though its
# caller may go on.
REFUSAL = "/tmp/hbuild-refusal"

def shell_words(words: list[str]) -> str:
    """Shell text that stands for exactly these words."""
    return " ".join(["'" + word.replace("'", "'\\''") + "'" for word in words])
