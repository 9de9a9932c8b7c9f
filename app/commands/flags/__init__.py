"""The groups of flags that several commands take."""
