"""From a hard tree to rules: numbers in the user's units, with no more digits than change the answers."""
