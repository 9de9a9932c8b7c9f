"""The two kinds of split, and the search for the one that sends each row where it is served best."""
