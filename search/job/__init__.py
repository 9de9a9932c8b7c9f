"""What a job is: its settings, its records, and the room that it asks for."""
