"""What a TreeNet's heads specialise in."""
