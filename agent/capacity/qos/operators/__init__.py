"""The pods that operators make of their custom kinds. Each module follows its operator's source."""
