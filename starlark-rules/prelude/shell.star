"""What the rules' shell scripts have in common."""

# Where actions see the scripts that a rule brings.
HELPERS = "/build/hbuild"

def shell_words(words: list[str]) -> str:
    """Shell text that stands for exactly these words."""
    return " ".join(["'" + word.replace("'", "'\\''") + "'" for word in words])
