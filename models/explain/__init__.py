"""What is measured and said of any saved model, whatever its family."""
