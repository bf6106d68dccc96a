"""How much memory a node offers. The running agent imports none of this."""
