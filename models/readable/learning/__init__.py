"""How the readable tree's splits and leaves are found."""
