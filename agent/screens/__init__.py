"""What the commands print to a terminal. The running agent imports none of this."""
