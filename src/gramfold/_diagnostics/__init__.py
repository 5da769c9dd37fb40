"""The parts of `gramfold.diagnostics`."""
