"""The card in other forms: as SQL, and as a spreadsheet."""
