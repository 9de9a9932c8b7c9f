"""The parts of the page that someone signs: its dossier, a tree in outline, and the terms of a card. All fit A4."""
