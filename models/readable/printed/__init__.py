"""Following the rules as a person would. Imports no torch."""
