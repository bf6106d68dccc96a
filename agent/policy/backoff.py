"""How long to wait before trying again."""

FIRST_SECONDS = 0.5
LONGEST_SECONDS = 20.0


def backoff_seconds(attempts: int, jitter: float) -> float:
    """Doubles with each failed attempt. `jitter`, from 0 to 1, keeps a cluster's agents from retrying in step."""
    return min(LONGEST_SECONDS, FIRST_SECONDS * 2.0 ** min(attempts - 1, 16)) * (1 + jitter) / 2
