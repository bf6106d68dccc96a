"""What every layer may use: errors, text, quantities, documents, back-off and jobs. None of it knows a rule."""
