"""Moving a trained model to another vocabulary."""
