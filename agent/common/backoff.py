"""How long to wait before trying again."""

FIRST_SECONDS = 0.5
LONGEST_SECONDS = 20.0
LONGEST_RETRY_AFTER_SECONDS = 60.0  # whatever a server asks for


def backoff_seconds(attempts: int, jitter: float) -> float:
    """Doubles with each failed attempt. `jitter`, from 0 to 1, keeps a cluster's agents from retrying in step."""
    return min(LONGEST_SECONDS, FIRST_SECONDS * 2.0 ** min(attempts - 1, 16)) * (1 + jitter) / 2
