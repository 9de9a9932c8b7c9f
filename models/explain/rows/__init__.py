"""What is said of one row's answer."""
